//! The pages of `serve` in Chromium, on a phone's screen and on a desktop's.
//!
//! With `SCREENSHOTS=FOLDER` they save what they see, light and dark. docs/serve.png joins three of those.

/// Makes a test for each screen out of each named `fn(Screen)`.
macro_rules! on_both_screens {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn phone() {
                super::$test($crate::web::page::PHONE);
            }
            #[test]
            fn desktop() {
                super::$test($crate::web::page::DESKTOP);
            }
        }
    )+};
}

mod home;
mod page;
mod task;

use basis_tasks_tests::*;

use self::page::Page;

/// It would add elements and run a script if it were taken for markup, and it is too wide for any screen.
fn hostile() -> String {
    format!(
        "</title></pre></textarea>\"'><img class=planted src=x onerror=alert(1)><script>alert(1)</script>{}",
        "W".repeat(300)
    )
}

/// The start of [`hostile`], which is seen only where that has stayed text.
const HOSTILE_START: &str = "</title></pre></textarea>\"'><img";

#[track_caller]
fn assert_stayed_text(page: &Page, name: &str) {
    let planted =
        "document.querySelectorAll('.planted, body script, main img, [onerror], [href^=javascript]').length";
    assert_eq!(page.evaluate(planted), 0);
    page.check_layout(name);
}

fn commit_all(machine: &Machine) {
    let commit = "git init -q -b main && git config user.name Tests && git config user.email tests@example.com \
                  && git add -A && git commit -q -m Change";
    machine.command("sh").args(&["-c", commit]).ok();
}
