use basis_tasks_runtime::Filter;
use clap::{Command, CommandFactory, ValueEnum};

use crate::{Cli, context::Context, exit::Exit, render::output};

const EXAMPLES: &str = "\
Examples:
  basis-tasks completions bash > ~/.local/share/bash-completion/completions/basis-tasks
  basis-tasks completions zsh > ~/.zfunc/_basis-tasks
  basis-tasks completions fish > ~/.config/fish/completions/basis-tasks.fish";

const LIST: &str = "basis-tasks completions --tasks 2>/dev/null";

/// Print a script that completes verbs, flags and task names in a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(required_unless_present = "tasks")]
    shell: Option<Shell>,
    /// Print the names and ids of the tasks, as the scripts ask for them
    #[arg(long, conflicts_with = "shell")]
    tasks: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

impl Args {
    pub fn run(self, context: &Context) -> anyhow::Result<Exit> {
        let text = match self.shell {
            Some(shell) => script(shell),
            None => {
                let mut filter = Filter::default();
                filter.short_answers = true;
                (context.tasks.list(&filter)?.iter())
                    .flat_map(|task| task.name.iter().cloned().chain([task.id.to_string()]))
                    .map(|word| word + "\n")
                    .collect()
            }
        };
        output::write(text)?;
        Ok(Exit::Done)
    }
}

/// What clap makes of the arguments, with tasks added where a verb takes one.
fn script(shell: Shell) -> String {
    let mut command = Cli::command();
    let takes_a_task =
        |verb: &&Command| verb.get_positionals().any(|arg| matches!(arg.get_id().as_str(), "task" | "tasks"));
    let verbs: Vec<_> =
        command.get_subcommands().filter(takes_a_task).map(|verb| verb.get_name().to_owned()).collect();
    let mut generate = |shell, name| {
        let mut script = Vec::new();
        clap_complete::generate::<clap_complete::Shell, _>(shell, &mut command, name, &mut script);
        String::from_utf8_lossy(&script).into_owned()
    };
    match shell {
        // With a dash in the name, the generator spells the labels of its cases in two ways, and none matches.
        Shell::Bash => {
            generate(clap_complete::Shell::Bash, "basis_tasks").replace(" basis_tasks\n", " basis-tasks\n")
                + &bash_tasks(&verbs.join("|"))
        }
        Shell::Zsh => {
            let with_tasks = |line: &str| match line.trim_start_matches(['\'', '*', ':']) {
                rest if rest.starts_with("task") => line.replace(":_default'", ":_basis_tasks_names'") + "\n",
                _ => format!("{line}\n"),
            };
            let names = format!(
                "_basis_tasks_names() {{ compadd -- ${{(f)\"$({LIST})\"}} }}\n\nautoload -U is-at-least"
            );
            generate(clap_complete::Shell::Zsh, "basis-tasks")
                .lines()
                .map(with_tasks)
                .collect::<String>()
                .replacen("autoload -U is-at-least", &names, 1)
        }
        Shell::Fish => {
            let seen = format!("__fish_seen_subcommand_from {}", verbs.join(" "));
            generate(clap_complete::Shell::Fish, "basis-tasks")
                + &format!("complete -c basis-tasks -f -n '{seen}' -a '({LIST})'\n")
        }
    }
}

/// Names are read a line at a time and quoted, since `compgen -W` would expand them.
fn bash_tasks(verbs: &str) -> String {
    format!(
        r#"
_basis_tasks_with_names() {{
    local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[COMP_CWORD-1]}} name
    case ${{COMP_WORDS[1]}} in
    {verbs})
        if [[ $COMP_CWORD -ge 2 && $word != -* && $before != -* ]]; then
            COMPREPLY=()
            while IFS= read -r name; do
                [[ $name == "$word"* ]] && printf -v name %q "$name" && COMPREPLY+=("$name")
            done < <({LIST})
            return 0
        fi
        ;;
    esac
    _basis_tasks "$@"
}}
complete -F _basis_tasks_with_names -o bashdefault -o default basis-tasks
"#
    )
}
