//! A task's MCP servers, as its agent uses them.

use std::{io, path::Path, time::Instant};

use basis_tasks_core::{CallId, CallResult, Event, Image, MAX_RESULT_BYTES, State, ToolCall, clip};
use basis_tasks_mcp::{Confine, Host, Output, Servers};
use basis_tasks_tools::{CALL_VARIABLE, Mask, Sandbox, as_image};

use crate::{Env, options::Connections};

const MAX_FAULT_BYTES: usize = 3 << 10;
const MAX_INSTRUCTIONS_BYTES: usize = 8 << 10;
/// Of one result. Both stay within what a request keeps when it drops its oldest images.
const MAX_IMAGES: usize = 8;
const MAX_IMAGES_BASE64_BYTES: usize = 6 << 20;

pub(crate) struct McpTools {
    servers: Servers,
    /// For the providers' keys.
    pub mask: Mask,
    /// For the servers' own keys, which they may repeat in an error or a result.
    own_mask: Mask,
}

impl McpTools {
    /// Servers get the environment and the sandbox of commands.
    /// A key in `saved` reaches one only if its config names it.
    pub fn new(
        saved: &Env,
        commands: &Env,
        calls_dir: &Path,
        state: &State,
        sandbox: Option<Sandbox>,
        mask: Mask,
    ) -> Self {
        let configs = Connections::of(saved).mcp_servers;
        let [mut env, variables] =
            [commands, saved].map(|env| if configs.is_empty() { Env::new() } else { env.clone() });
        // The mark by which `cancel` finds a task's processes.
        env.insert(CALL_VARIABLE.into(), calls_dir.join("mcp").into());
        let confine = sandbox.map(|sandbox| -> Confine {
            Box::new(move |command| sandbox.confine(command).map_err(io::Error::other))
        });
        let host = Host { env, variables, workdir: state.settings.workdir.clone(), confine };
        let servers = Servers::new(configs, host);
        Self { own_mask: Mask::new(servers.secrets()), servers, mask }
    }

    pub async fn list(&mut self, state: &State) -> Event {
        let mut listing = self.servers.list().await;
        listing.faults.iter_mut().for_each(|text| *text = self.shown(text, MAX_FAULT_BYTES));
        listing.instructions.values_mut().for_each(|text| *text = self.shown(text, MAX_INSTRUCTIONS_BYTES));
        state.tools_listed(listing)
    }

    pub async fn call(&mut self, state: &State, id: CallId, call: &ToolCall) -> Event {
        let began = Instant::now();
        let mut attachments = Vec::new();
        let text = match self.output(state, call).await {
            Ok(Output { text, images }) => {
                let (images, omissions) = images_to_send(&images);
                attachments.extend(images.into_iter().map(|image| state.conversation.attachment_for(image)));
                Ok(self.shown(&(text + &omissions), MAX_RESULT_BYTES))
            }
            Err(cause) => Err(self.shown(&cause, MAX_RESULT_BYTES)),
        };
        let duration_ms = began.elapsed().into();
        Event::CallEnded(CallResult { duration_ms, attachments, ..CallResult::new(id, text) })
    }

    async fn output(&mut self, state: &State, call: &ToolCall) -> Result<Output, String> {
        let missing = || format!("The tool {} is not available to this agent.", call.name);
        let tool = state.mcp_tool(&call.name).ok_or_else(missing)?;
        let args = call.shown_arguments().as_object().cloned().unwrap_or_default();
        let own_name = |name: String| tool.renamed_arguments.get(&name).cloned().unwrap_or(name);
        let args = args.into_iter().map(|(name, value)| (own_name(name), value)).collect();
        self.servers.call(&tool.server, &tool.name, args).await
    }

    /// Masks before it clips, since a secret that is cut in two is not found.
    fn shown(&self, text: &str, limit: usize) -> String {
        clip(&self.own_mask.text(&self.mask.text(text)), limit).into()
    }

    pub async fn close(&mut self) {
        self.servers.close().await;
    }
}

/// The images that providers take, and a line for each of the others.
fn images_to_send(all: &[Vec<u8>]) -> (Vec<Image>, String) {
    let (mut images, mut omissions, mut size) = (Vec::new(), String::new(), 0);
    for (number, bytes) in (1..).zip(all) {
        let cause = match as_image(bytes) {
            Ok(Some(image))
                if images.len() < MAX_IMAGES && size + image.base64.len() <= MAX_IMAGES_BASE64_BYTES =>
            {
                size += image.base64.len();
                images.push(image);
                continue;
            }
            Ok(Some(_)) => "one result cannot hold more",
            Ok(None) => "it is no PNG, JPEG, GIF or WebP",
            Err(_) => "it is larger than 3.5 MiB",
        };
        omissions += &format!("\n[Image {number} is left out: {cause}.]");
    }
    (images, omissions)
}
