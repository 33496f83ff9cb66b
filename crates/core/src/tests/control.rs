use super::*;
use crate::children::{ChildState, ChildUpdate, Condition};

type Edit = fn(&mut Settings);

fn amend(seen: &Settings, edit: Edit) -> Control {
    let mut wanted = seen.clone();
    edit(&mut wanted);
    let change = SettingsChange::between(seen, &wanted).unwrap();
    let control = Control::Amend { resume: Resume::default(), change };
    serde_json::from_value(serde_json::to_value(control).unwrap()).unwrap()
}

#[test]
fn two_changes_made_from_the_same_settings_both_hold() {
    let edits: [Edit; 9] = [
        |it| it.policy.deny = tool_set(&[SHELL]),
        |it| it.policy.sandbox = SandboxMode::ReadOnly,
        |it| it.budgets.steps = Some(3),
        |it| it.budgets.cost = Some(0.1),
        |it| it.checks.clear(),
        |it| it.workdir = "/elsewhere".into(),
        |it| it.models[0].model = "second".to_owned(),
        |it| drop(it.prices.insert("model-4.1".to_owned(), Price::default())),
        |it| drop(it.prices.insert("model-4.2".to_owned(), Price::default())),
    ];
    for (first, second) in edits.iter().flat_map(|first| edits.iter().map(move |second| (first, second))) {
        let mut task = Driver::new(|settings| settings.checks = vec!["lint".to_owned()]);
        let mut settings = task.state.settings.clone();

        task.control(amend(&settings, *first)).control(amend(&settings, *second));

        first(&mut settings);
        second(&mut settings);
        assert_eq!(task.state.settings, settings);
    }
}

#[test]
fn a_change_that_this_release_cannot_read_is_refused() {
    for values in [json!({"policy.later": true}), json!({"later": 1}), json!({"policy": 1})] {
        let control = serde_json::from_value(json!({"amend": {"resume": {}, "change": {"values": values}}}));

        let outcome = decide(&task().state, control.unwrap());

        assert!(matches!(outcome, Err(Refusal::BadChange(_))), "{values}: {outcome:?}");
    }
}

#[test]
fn a_staged_resume_of_format_1_replaces_the_settings() {
    let staged = json!({"resume": {"explicit": true, "settings": {"max_children": 3}}});
    let mut task = task();

    task.control(serde_json::from_value(staged).unwrap());

    assert_eq!(task.state.settings.max_children, 3);
}

#[test]
fn a_parent_shows_two_childrens_calls_of_one_id_under_different_ids() {
    let pending = Pending::of(&awaiting_approval().state).unwrap();
    let mut parent = asking();
    let mut show = |name: &str| {
        let (child, pending) = (TaskId::from_seed(name), Some(Box::new(pending.clone())));
        let child_state = ChildState::Blocked { on: BlockKind::Approval, reason: String::new(), pending };
        let condition = Condition { child_state, ..Condition::default() };
        let update = ChildUpdate {
            child: child.clone(),
            as_of: 1,
            condition,
            spent: Spent::default(),
            outcome: None,
            name: None,
        };
        parent.control(Control::FromChild(update.into()));
        let Step::Record(block) = children::await_children(&parent.state, vec![child]) else {
            panic!("the parent blocks with its child")
        };
        parent.record(block);
        (Pending::of(&parent.state).unwrap().id, parent.state.clone())
    };

    let ((first, _), (second, state), (again, _)) = (show("a"), show("b"), show("b"));

    assert_eq!((first, again), (pending.id, second));
    assert_eq!(state.call_in_child(second), Ok(pending.id));
    assert_eq!(state.call_in_child(first), Err(Refusal::OtherCall { named: first, waiting: second }));
}
