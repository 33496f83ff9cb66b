//! The headline figures as bars, beside the floor and the peer where those were measured.

use std::collections::BTreeMap;

/// A title, a unit and the figure's name.
const PANELS: [(&str, &str, &str); 4] = [
    ("A tool round", "ms", "round_ms"),
    ("Prompt to answer", "ms", "prompt_to_answer_ms"),
    ("Stored for 200 rounds", "KiB", "stored_kib"),
    ("Memory a task, among 10", "MiB", "mib_a_task_among_10"),
];

pub fn draw(figures: &BTreeMap<String, f64>) -> String {
    let (mut body, mut y) = (String::new(), 0);
    for (title, unit, name) in PANELS {
        let series = [
            ("floor", "#8c959f", figures.get("floor_ms").filter(|_| name == "round_ms")),
            ("basis-tasks", "#1a7f37", figures.get(name)),
            ("basis", "#bf8700", figures.get(&format!("basis_{name}"))),
        ];
        let longest = series.iter().filter_map(|(.., value)| value.copied()).fold(0.0, f64::max);
        y += 30;
        body += &format!("<text x='12' y='{y}' font-weight='bold'>{title}</text>\n");
        for (label, colour, value) in
            series.into_iter().filter_map(|(label, colour, value)| Some((label, colour, value?)))
        {
            y += 20;
            let width = value / longest * 380.0;
            body += &format!(
                "<text x='12' y='{y}'>{label}</text><rect x='100' y='{}' width='{width:.0}' height='14' fill='{colour}'/>\
                 <text x='{:.0}' y='{y}'>{value:.1} {unit}</text>\n",
                y - 12,
                width + 108.0,
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='580' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        y + 18
    )
}
