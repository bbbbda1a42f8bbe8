//! Text for a terminal that is 80 columns wide.

use std::time::Duration;

use crate::model::text::excerpt;

const WIDTH: usize = 80;
const LONGEST_TEXT: usize = 2000;
const BAR: u64 = 20;

/// Text from the cluster, fit for a terminal or a report.
pub fn clean(text: impl std::fmt::Display) -> String {
    excerpt(&text.to_string(), LONGEST_TEXT)
}

/// Whole lines: `lead`, which fills `indent` columns, and then the text, broken between words and indented to match.
pub fn hang(lead: &str, indent: usize, text: &str) -> String {
    let (mut lines, mut column) = (lead.to_owned(), indent);
    for word in clean(text).split(' ') {
        let length = word.chars().count();
        if column > indent && column + 1 + length > WIDTH {
            lines.push('\n');
            lines.push_str(&" ".repeat(indent));
            column = indent;
        } else if column > indent {
            lines.push(' ');
            column += 1;
        }
        lines.push_str(word);
        column += length;
    }
    lines + "\n"
}

/// Full only when all is done.
pub fn bar(done: u64, total: u64) -> String {
    let filled = (done * BAR).checked_div(total).unwrap_or(BAR);
    format!("[{}]", (0..BAR).map(|cell| if cell < filled { '=' } else { '-' }).collect::<String>())
}

/// In its two largest units.
pub fn span(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        3600..172_800 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{}d{}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

/// Rounded up, so that whoever waits that long is not early.
pub fn seconds_left(left: Duration) -> u64 {
    left.as_secs().saturating_add((left.subsec_nanos() > 0).into())
}
