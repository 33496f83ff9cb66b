use super::*;
use crate::InvalidEvent::*;

const STRAY: CallId = CallId { reply: 99, index: 0 };

fn nobody() -> MessageId {
    "nobody".to_owned().into()
}

fn end_of(message: MessageId) -> Event {
    Event::TurnEnded { message, outcome: Outcome::Answered("yes".into()), forget: false }
}

fn result_of(call: CallId) -> Event {
    Event::CallEnded(CallResult::new(call, Ok(String::new())))
}

#[test]
fn an_event_that_cannot_follow_is_refused_and_changes_nothing() {
    let held: Setup = || {
        then(calling(|settings| settings.policy.ask_after = tool_set(&[SHELL])), |it| it.handle_exit(0, ""))
    };
    let prompting: Setup = || {
        let agent =
            OutsideAgent { name: "other".into(), command: Vec::new(), model: None, state: Vec::new() };
        let mut task = Driver::new(|settings| settings.agent = Agent::Outside(vec![agent]));
        task.poll();
        task
    };
    let (call, folder) = (call_of(&running()), running().state.seq);
    let (prompt, usage) = (MessageId::prompt, Usage::default());
    let reply = Event::Replied(Reply { parts: Vec::new(), stop: Stop::Finished, usage });
    let start = |purpose| Event::CommandStarted { purpose };
    let table: Vec<(Setup, Event, InvalidEvent)> = vec![
        (task, task().log[0].event.clone(), AlreadyCreated),
        (task, Event::Upgraded { format: 1 }, Format { from: FORMAT, to: 1 }),
        (task, Event::TurnStarted { message: nobody() }, NotQueued(nobody())),
        (task, Event::Withdrawn { id: nobody(), reason: String::new() }, NotQueued(nobody())),
        (task, Event::ReplyWritten { id: prompt() }, NoPendingReply(prompt())),
        (task, Event::Steered { message: prompt() }, NoTurn),
        (task, start(Purpose::Changes), NoTurn),
        (asking, Event::TurnStarted { message: prompt() }, OtherTurn(prompt())),
        (asking, end_of(nobody()), OtherTurn(prompt())),
        (asking, Event::ModelSwitched { to: 1, cause: String::new() }, NoModel(1)),
        (asking, Event::Compacted { span: 0..9, summary: String::new(), usage }, NoSuchEntries),
        (asking, Event::Remedied { remedy: Remedy::Retry, note: String::new() }, NoFailure),
        (asking, Event::Concluded { answer: "".into() }, NoWorkflow),
        (asking, Event::Inspected { folder, trace: Trace::Exited }, NoCommand(folder)),
        (prompting, reply.clone(), NoRequest),
        (running, reply.clone(), NoRequest),
        (running, result_of(STRAY), OtherCall(STRAY)),
        (running, start(Purpose::Call(call)), CommandRunning(folder)),
        (awaiting_approval, Event::Approved { call: STRAY, always: false }, OtherCall(STRAY)),
        (held, result_of(call), HasResult(call)),
        (held, start(Purpose::Call(call)), HasResult(call)),
        (done, end_of(prompt()), NoTurn),
        (done, reply, NoTurn),
        (done, Event::ReplyWritten { id: prompt() }, NoPendingReply(prompt())),
    ];
    for (setup, event, expected) in table {
        let mut task = setup();
        let before = task.state.clone();
        task.now = task.now + Span::from_secs(5);

        assert_eq!(task.try_record(event.clone()), Err(expected), "{event:?}");
        assert_eq!(task.state, before, "{event:?}");
    }
}

#[test]
fn records_of_format_1_are_exempt_until_the_log_is_upgraded() {
    let created = Created::new(TaskId::from_seed("old"), "", Settings::default(), ModelContext::default());
    let mut task = Driver::created(Created { format: 1, ..created });

    assert_eq!(task.try_record(result_of(STRAY)), Ok(()));
    task.record(Event::Upgraded { format: FORMAT });

    assert_eq!(task.try_record(result_of(STRAY)), Err(OtherCall(STRAY)));
    assert_eq!(task.state.task.format, FORMAT);
}

#[test]
fn a_fork_of_a_log_of_format_1_has_the_new_format_and_loads() {
    let mut log = done().log;
    let Event::Created(created) = &mut log[0].event else { panic!("the log begins with its creation") };
    created.format = 1;
    log[2].event = result_of(STRAY);
    let timeline = Timeline::of(&log).unwrap();
    let (id, settings) = (TaskId::from_seed("fork"), timeline.state().settings.clone());
    let new = NewFork { id, name: None, settings, worktree: None, time: Driver::START };

    let fork = timeline.plan_fork(timeline.checkpoints()[0].id, new).unwrap().log(&log);

    let state = Timeline::of(&fork).unwrap().state().clone();
    assert_eq!((state.task.format, state.conversation.answer.as_deref()), (FORMAT, Some("the answer")));
    assert!(state.task.unchecked_until < state.seq);
}

#[test]
fn the_time_between_a_crash_and_an_upgrade_is_no_working_time() {
    let mut task = asking();
    task.now = task.now + Span::from_secs(3600);

    task.record(Event::Upgraded { format: FORMAT }).start_agent();

    assert_eq!(task.state.spent().time_ms, Span::ZERO);
}

#[test]
fn failures_are_the_same_by_how_they_ended_and_not_by_what_they_printed_about_it() {
    let timeout = |seconds| Finished { duration_ms: Span::from_secs(seconds), ..ended(Exit::TimedOut) };
    let printing = |seconds| Finished::exited(1, format!("[timed out after {seconds}s"));
    let table = [
        ("timeouts of different lengths", timeout(5), timeout(6), 2),
        ("different statuses", ended(Exit::Code(1)), ended(Exit::Code(2)), 1),
        ("output that looks like a timeout", printing(5), printing(6), 1),
    ];
    for (case, first, second, expected) in table {
        let mut task = running();
        task.handle_end(first).handle_call(SHELL, json!({"command": "make"})).handle_end(second);

        let repeats = task.state.conversation.turn.unwrap().escalation.repeats;
        assert_eq!(repeats.map(|(_, count)| count), Some(expected), "{case}");
    }
}

#[test]
fn a_setting_of_a_later_release_is_an_error() {
    for settings in [
        json!({"later": true}),
        json!({"policy": {"later": true}}),
        json!({"budgets": {"later": 1}}),
        json!({"check_after": [{"tools": [], "command": "true", "later": true}]}),
        json!({"agent": {"outside": [{"name": "a", "command": [], "later": true}]}}),
        json!({"models": [{"provider": "p", "base_url": "u", "model": "m", "later": true}]}),
    ] {
        let error = serde_json::from_value::<Settings>(settings.clone()).unwrap_err();
        assert!(error.to_string().starts_with("unknown field `later`"), "{settings}: {error}");
    }
}
