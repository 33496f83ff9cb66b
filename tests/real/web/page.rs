//! One page of Chromium, driven through `driver.cjs`. Selectors are Playwright's.

use std::{
    cell::RefCell,
    env,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use basis_tasks_tests::*;

use crate::component;

/// Width and height, in pixels.
pub type Screen = (u32, u32);
pub const PHONE: Screen = (390, 844);
pub const DESKTOP: Screen = (1440, 900);

/// When dropped, it fails the test if a script threw, the policy refused anything, or another host was asked.
pub struct Page {
    driver: RefCell<(Child, BufReader<ChildStdout>)>,
    screen: Screen,
    origin: String,
}

impl Page {
    /// Opens the URL that the server printed.
    pub fn sign_in(machine: &Machine, served: &Served, screen: Screen) -> Self {
        let mut child = Command::new("node")
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/real/web/driver.cjs"))
            .arg(component("chromium").join("bin/chromium"))
            .args([screen.0.to_string(), screen.1.to_string()])
            .env("NODE_PATH", component("playwright").join("node_modules"))
            // With this home, the browser ends with the machine.
            .env("HOME", &machine.home)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("node starts");
        let replies = BufReader::new(child.stdout.take().unwrap());
        let page =
            Self { driver: (child, replies).into(), screen, origin: format!("http://{}", served.address) };
        page.act(json!(["open", served.url]));
        page
    }

    fn attempt(&self, action: &Value) -> Value {
        let ((child, replies), mut line) = (&mut *self.driver.borrow_mut(), String::new());
        writeln!(child.stdin.as_ref().unwrap(), "{action}").unwrap();
        replies.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the driver answers")
    }

    #[track_caller]
    fn act(&self, action: Value) -> Value {
        let mut reply = self.attempt(&action);
        assert!(reply["error"].is_null(), "{action}: {}", reply["error"].as_str().unwrap_or_default());
        reply["value"].take()
    }

    #[track_caller]
    pub fn open(&self, path: &str) {
        self.act(json!(["open", format!("{}{path}", self.origin)]));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(json!(["click", selector]));
    }

    /// Clicks the one visible button or link with these words.
    #[track_caller]
    pub fn choose(&self, words: &str) {
        self.click(&format!(":is(button, a):text-is({words:?}):visible"));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(json!(["fill", selector, text]));
    }

    pub fn press(&self, key: &str) {
        self.act(json!(["press", key]));
    }

    /// Presses Tab until the element has the focus, and types there.
    #[track_caller]
    pub fn tab_to_and_type(&self, selector: &str, text: &str) {
        let has_focus = (0..40).any(|_| {
            self.press("Tab");
            self.evaluate(&format!("document.activeElement.matches({selector:?})")) == true
        });
        assert!(has_focus, "Tab does not reach {selector}");
        self.act(json!(["type", text]));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.act(json!(["evaluate", expression]))
    }

    /// What can be seen of each match. Nothing while the page is being replaced.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        serde_json::from_value(self.attempt(&json!(["texts", selector]))["value"].take()).unwrap_or_default()
    }

    /// Waits until the matches show `part`, and returns all that they show.
    #[track_caller]
    pub fn until_shows(&self, selector: &str, part: &str) -> String {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            let text = self.texts(selector).join("\n");
            if text.contains(part) {
                return text;
            }
            assert!(
                Instant::now() < deadline,
                "no {part:?} in {selector} of:\n{}",
                self.texts("body").concat()
            );
            thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn until_gone(&self, selector: &str) {
        until(&format!("{selector} is gone"), || self.texts(selector).is_empty());
    }

    pub fn take_problems(&self) -> Vec<String> {
        serde_json::from_value(self.act(json!(["problems"]))).unwrap()
    }

    /// Expects the page to fit the screen's width. With `SCREENSHOTS=FOLDER`, it also saves pictures there.
    #[track_caller]
    pub fn check_layout(&self, name: &str) {
        if let Some(folder) = env::var_os("SCREENSHOTS") {
            for scheme in ["dark", "light"] {
                let file = Path::new(&folder).join(format!("{name}-{}-{scheme}.png", self.screen.0));
                self.act(json!(["screenshot", file, scheme]));
            }
        }
        assert_eq!(
            self.evaluate("document.documentElement.scrollWidth"),
            self.screen.0,
            "the width of {name}"
        );
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let problems = (!thread::panicking()).then(|| self.take_problems());
        // This closes the driver's input, which ends it.
        let _ = self.driver.get_mut().0.wait();
        problems.inspect(|problems| assert!(problems.is_empty(), "{problems:#?}"));
    }
}
