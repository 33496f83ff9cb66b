use serde_json::json;

use crate::{FaultClass::*, testing::*, *};

fn with_fallback() -> Driver {
    Driver::new(|settings| *settings = with_models(&["first", "second"]))
}

fn work(task: &mut Driver, output: &str) {
    task.handle_call("shell", json!({"command": "make"})).handle_exit(0, output);
}

/// A task whose conversation is long enough to overflow a small context.
fn grown(mut task: Driver) -> Driver {
    (0..6).for_each(|round| work(&mut task, &format!("{round}").repeat(2000)));
    task
}

fn asked(task: &mut Driver) -> String {
    task.poll_request().1.model.model
}

fn stopped(stop: Stop, input_tokens: u64, output_tokens: u64) -> Result<Reply, Fault> {
    Ok(Reply {
        stop,
        usage: Usage { input_tokens, output_tokens, ..Usage::default() },
        ..Reply::text("half")
    })
}

fn unexplained() -> Result<Reply, Fault> {
    Err(Fault { may_be_overflow: true, ..Fault::new(Permanent, "error 1261") })
}

/// Fails the current model until another is asked, and tells how long that took.
fn stay_down(task: &mut Driver) -> Span {
    let began = task.now;
    while matches!(task.handle_fault(Transient).poll(), Step::WaitUntil(_)) {
        task.skip_wait();
    }
    task.now.since(began)
}

#[test]
fn once_the_model_has_acted_fallbacks_are_tried_and_then_the_work_is_kept() {
    let faults = [Permanent, Quota, NeedsPerson].map(|class| Err(Fault::new(class, "vendor's words")));
    for answer in faults.into_iter().chain([stopped(Stop::Refused, 1, 1), unexplained()]) {
        let mut task = with_fallback();
        work(&mut task, "result");
        let conversation = task.poll_request().1.entries;

        assert_eq!(asked(task.handle_request(answer.clone())), "second", "{answer:?}");
        let reason = task.handle_request(answer.clone()).block().unwrap().reason;

        let words = answer.map_or_else(|fault| fault.cause, |_| "declined to answer. half".to_owned());
        assert!(reason.starts_with("first: ") && reason.matches(&words).count() == 2, "{reason}");
        let request = task.resume().poll_request().1;
        assert_eq!((request.model.model.as_str(), request.entries), ("first", conversation));
    }
}

#[test]
fn before_it_has_acted_a_message_that_no_model_takes_fails_alone() {
    for answer in [unexplained(), stopped(Stop::Refused, 1, 1), Err(Fault::new(Overflow, "too long"))] {
        let mut task = with_fallback();
        task.send("next", "another").handle_request(answer.clone()).handle_request(answer);

        assert!(matches!(task.outcome(), Some(Outcome::Failed(_))));
        assert_eq!(task.poll_request().1.entries, [Entry::User("another".into()).into()]);
    }
}

#[test]
fn a_wrong_setting_is_not_hidden_by_a_fallback() {
    assert_eq!(with_fallback().handle_fault(NeedsPerson).status(), TaskState::Blocked);
}

#[test]
fn a_listener_fails_the_one_message_and_goes_on() {
    let mut task = Driver::new(|settings| settings.listener = true);
    work(&mut task, "result");
    task.send("next", "another").handle_fault(Permanent);

    assert!(matches!(task.outcome(), Some(Outcome::Failed(_))));
    assert_eq!(task.status(), TaskState::Running);
}

#[test]
fn an_outage_of_a_second_switches_nothing() {
    let mut task = with_fallback();
    work(&mut task, "");
    let outage = stay_down(&mut task);

    assert!(outage > Span::from_secs(2) && outage < Span::from_secs(4), "{outage}");
    assert_eq!(asked(&mut task), "second");
}

#[test]
fn the_first_model_is_tried_again_less_and_less_often() {
    let mut task = with_fallback();
    stay_down(&mut task);
    let stands_in = |task: &mut Driver| {
        let mut replies = 0;
        while asked(task) == "second" {
            work(task, "");
            replies += 1;
        }
        replies
    };
    for expected in [4, 8, 16, 32, 64, 64] {
        assert_eq!(stands_in(&mut task), expected);
        assert_eq!(stay_down(&mut task), Span::ZERO);
    }
    stands_in(&mut task);
    work(&mut task, "");
    assert!(stay_down(&mut task) > Span::ZERO, "a reply ends the outage");
}

#[test]
fn the_first_model_is_not_asked_before_its_time_nor_after_it_has_declined() {
    let later = Fault { retry_after: Some(Span::from_secs(600)), ..Fault::new(Transient, "later") };
    for (fault, after_the_wait) in [(later, "first"), (Fault::new(Permanent, "no"), "second")] {
        let mut task = with_fallback();
        task.handle_request(Err(fault));
        (0..10).for_each(|_| work(&mut task, ""));

        assert_eq!(asked(&mut task), "second");
        assert_eq!(asked(task.advance(Span::from_secs(600))), after_the_wait);
    }
}

#[test]
fn a_model_that_is_down_is_waited_for_while_the_other_will_not_answer() {
    let mut task = with_fallback();
    stay_down(&mut task);
    task.handle_fault(Quota);
    for _ in 0..30 {
        assert_eq!(asked(&mut task), "first");
        task.handle_fault(Transient).skip_wait();
    }
}

#[test]
fn silence_gets_longer_timeouts_and_then_blocks() {
    let mut task = Driver::new(|settings| settings.stream_timeout = Span::from_secs(10));
    for seconds in [10, 20, 40] {
        assert_eq!(task.poll_request().1.stream_timeout, Span::from_secs(seconds));
        task.handle_fault(Timeout).skip_wait();
    }
    assert!(task.handle_fault(Timeout).block().unwrap().reason.contains("--stream-timeout"));
}

#[test]
fn silence_on_every_model_ends_too() {
    let mut task = with_fallback();
    let mut requests = 0;
    while task.block().is_none() {
        requests += 1;
        if matches!(task.handle_fault(Timeout).poll(), Step::WaitUntil(_)) {
            task.skip_wait();
        }
        assert!(requests <= 10);
    }
}

#[test]
fn a_flaw_that_persists_is_not_retried_for_ever() {
    let mut task = with_fallback();
    let mut requests = 0;
    while task.block().is_none() {
        requests += 1;
        if matches!(task.handle_request(Err(Fault::flawed("malformed"))).poll(), Step::WaitUntil(_)) {
            task.skip_wait();
        }
        assert!(requests <= 18);
    }
}

#[test]
fn an_attempt_that_broke_before_its_count_is_estimated_and_needs_no_price() {
    let mut task = grown(Driver::new(|_| ()));
    task.state.settings.budgets.cost = Some(1.0);
    task.state.conversation.attempt.spent.unpriced_steps = 0;
    let cut = Fault { usage: Some(Usage::default().into()), ..Fault::new(Transient, "cut") };
    task.handle_request(Err(cut)).skip_wait();

    assert_eq!(task.poll_request().0, Question::Work);
    assert!((3000..5000).contains(&task.state.spent().input_tokens));
}

#[test]
fn broken_attempts_are_charged_and_are_no_steps() {
    let mut task = Driver::new(|settings| {
        settings.budgets.cost = Some(1.0);
        settings.prices.insert("first".into(), Price { input: 3.0, ..Price::default() });
    });
    let usage = Some(Usage { input_tokens: 200_000, ..Usage::default() }.into());
    let cut = Fault { usage, ..Fault::new(Transient, "cut") };
    task.handle_request(Err(cut.clone())).skip_wait();

    assert_eq!(task.handle_request(Err(cut)).block().unwrap().on, BlockKind::Budget);
    assert_eq!((task.state.spent().steps, task.state.spent().input_tokens), (0, 400_000));
}

#[test]
fn an_unexplained_bad_request_is_tried_once_as_an_overflow() {
    let mut task = grown(with_fallback());
    let whole = task.poll_request().1.entries;
    task.handle_request(unexplained()).handle_request(unexplained());
    assert!(matches!(task.poll_request().0, Question::Summary(_)));
    assert!(task.handle_answer("the gist").poll_request().1.entries.len() < whole.len());

    assert!(task.clone().handle_answer("finished").outcome().unwrap().is_answer());

    let (question, request) = task.handle_request(unexplained()).poll_request();
    assert_eq!((question, request.model.model.as_str(), request.entries), (Question::Work, "second", whole));
    assert!(task.handle_request(unexplained()).block().unwrap().reason.contains("error 1261"));
}

#[test]
fn a_compaction_for_a_message_that_never_fits_is_undone() {
    let mut task = grown(Driver::new(|_| ()));
    task.handle_answer("done").poll();
    let whole = task.state.conversation.entries.clone();
    task.send("next", "another").handle_fault(Overflow).handle_answer("the gist");
    assert!(task.poll_request().1.entries.len() < whole.len());

    assert!(matches!(task.handle_fault(Overflow).outcome(), Some(Outcome::Failed(_))));
    assert_eq!(task.state.conversation.entries, whole);
}

#[test]
fn an_undone_compaction_brings_back_no_reasoning_of_another_model() {
    let mut task = Driver::new(|settings| *settings = with_models(&["first", "second", "third"]));
    let reasoning = Part::Opaque(json!({"reasoning_content": "hm"}));
    task.handle_reply(vec![reasoning, Part::Call(ToolCall::shell("true"))]).handle_exit(0, "");
    let mut task = grown(task);
    task.handle_request(unexplained()).handle_answer("the gist").handle_fault(Quota);

    let conversation = format!("{:?}", task.handle_request(unexplained()).poll_request().1.entries);
    assert!(!conversation.contains("the gist") && !conversation.contains("reasoning_content"));
}

#[test]
fn a_policy_block_is_no_reason_to_compact() {
    assert_eq!(grown(Driver::new(|_| ())).handle_fault(Permanent).status(), TaskState::Blocked);
}

#[test]
fn a_cut_reply_leads_to_compaction_only_if_the_context_may_have_cut_it() {
    // The window, the output limit, the reply's usage, and whether a summary follows.
    let cases = [
        (None, None, (8100, 92), true),
        (None, None, (50_000, 4096), false),
        (None, None, (0, 0), false),
        (None, Some(300), (8100, 300), false),
        (Some(100_000), None, (8100, 92), false),
        (Some(16_384), None, (8192, 8192), true),
    ];
    for (window, limit, (input, output), is_compacted) in cases {
        let mut task = grown(Driver::new(|it| (it.context_window, it.max_output_tokens) = (window, limit)));
        let question = task.handle_request(stopped(Stop::Length, input, output)).poll_request().0;
        assert_eq!(question != Question::Work, is_compacted, "{window:?} {limit:?} {input} {output}");
    }
}

#[test]
fn a_summary_that_was_cut_off_is_paid_for_and_not_used() {
    let mut task = grown(Driver::new(|_| ()));
    task.handle_fault(Overflow).handle_request(stopped(Stop::Length, 70, 7));

    assert!(format!("{:?}", task.poll_request().1.entries).contains("at most 400 words"));
    assert_eq!(task.state.spent().tokens(), 77);
    assert!(!format!("{:?}", task.handle_answer("whole").poll_request().1.entries).contains("half"));
}

#[test]
fn compaction_keeps_plain_reasoning_and_drops_what_is_signed_over_the_past() {
    let plain = Part::Opaque(json!({"reasoning_content": "hm"}));
    let signed = Part::Opaque(json!({"type": "thinking", "thinking": "hm", "signature": "c2ln"}));
    let call = Part::Call(ToolCall::shell("true"));
    let mut task = grown(Driver::new(|_| ()));
    task.handle_reply(vec![plain.clone(), signed, call.clone()]).handle_exit(0, "");

    let entries = task.handle_fault(Overflow).handle_answer("the gist").poll_request().1.entries;
    assert_eq!(*entries[entries.len() - 2], Entry::Assistant(vec![plain, call]));
}

#[test]
fn each_model_has_its_own_limits() {
    let mut task = grown(Driver::new(|settings| {
        *settings = Settings { max_output_tokens: Some(900), ..with_models(&["first", "second"]) };
        let small = Limits { context_window: Some(3000), max_output_tokens: Some(500) };
        settings.limits.insert("second".into(), small);
    }));
    assert_eq!(task.poll_request().1.max_output_tokens, Some(900));

    let (question, request) = task.handle_fault(Quota).poll_request();
    assert!(matches!(question, Question::Summary(_)) && request.max_output_tokens == Some(500));
}

#[test]
fn flawed_replies_count_only_in_a_row() {
    for flawed in [Ok(Reply::text(" ")), stopped(Stop::Length, 0, 0), stopped(Stop::Other, 0, 0)] {
        let mut task = Driver::new(|_| ());
        for _ in 0..5 {
            (0..3).for_each(|_| _ = task.handle_request(flawed.clone()));
            work(&mut task, "");
        }
        (0..4).for_each(|_| _ = task.handle_request(flawed.clone()));
        assert_eq!(task.block().unwrap().on, BlockKind::Check);
    }
}

#[test]
fn a_reply_that_was_broken_off_is_no_answer_even_with_no_validation() {
    let mut task = Driver::new(|settings| settings.validate = Level::None);
    assert_eq!(task.handle_request(stopped(Stop::Other, 0, 0)).outcome(), None);
}
