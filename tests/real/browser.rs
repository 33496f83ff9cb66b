//! The exported page, as Chromium builds it.

use basis_tasks_tests::*;

use crate::component;

/// Each would add an element, or change the title, if it were taken for markup.
const IN_PROMPT: &str = "</title></h1><script>document.title = 'ran'</script><b>bold</b> &amp;";
const IN_OUTPUT: &str = "</pre></details><img src=x onerror=alert(1)><!--";

/// The document once it has loaded. In this form, text has `&lt;` and only elements have `<`.
fn document(machine: &Machine, page: &str) -> String {
    let mut browser = machine.command(component("chromium").join("bin/chromium")).args(&[
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--dump-dom",
    ]);
    if rustix::process::geteuid().is_root() {
        browser = browser.arg("--no-sandbox");
    }
    let profile = format!("--user-data-dir={}", machine.home.join("browser").display());
    browser.arg(profile).arg(format!("file://{}", machine.work.join(page).display())).ok()
}

fn as_text(markup: &str) -> String {
    markup.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[test]
fn markup_in_a_prompt_and_in_output_stays_text() {
    let machine = Machine::new();
    machine.write("output.txt", IN_OUTPUT);
    machine.model.script([Reply::shell("cat output.txt"), Reply::text("the last words")]);
    let task = machine.spawn(IN_PROMPT);
    task.wait();
    task.verb("export").args(&["-o", "page.html"]).ok();

    let page = document(&machine, "page.html");

    page.assert_has(&format!("<title>{}</title>", as_text(IN_PROMPT)));
    page.assert_has(&format!("<pre>{}</pre>", as_text(IN_PROMPT)));
    page.assert_has(&format!("<pre>{}\n", as_text(IN_OUTPUT))).assert_has("<pre>the last words</pre>");
    page.assert_lacks("<script").assert_lacks("<img").assert_lacks("<b>").assert_lacks("<link");

    // The same browser does run that text where it is not escaped.
    machine.write("unescaped.html", format!("<title>{IN_PROMPT}"));
    document(&machine, "unescaped.html").assert_has("<title>ran</title>").assert_has("<b>");
}
