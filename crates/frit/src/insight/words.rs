//! Quantities and names, as reports show them.

/// Three digits and a prefix, such as `25.6 kB`.
pub(super) fn quantity(mut value: f64, unit: &str) -> String {
    let mut prefixes = ["", "k", "M", "G", "T", "P", "E"].into_iter().peekable();
    let mut prefix = prefixes.next();
    while value >= 999.5 && prefixes.peek().is_some() {
        (value, prefix) = (value / 1000.0, prefixes.next());
    }
    let number = if prefix == Some("") { format!("{value:.0}") } else { digits(value) };
    format!("{number} {}{unit}", prefix.unwrap_or_default()).trim_end().into()
}

pub(super) fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e3, "ms"), (1e6, "µs")].into_iter();
    let (scale, unit) = units.into_iter().find(|unit| seconds * unit.0 >= 0.9995).unwrap_or((1e9, "ns"));
    format!("{} {unit}", digits(seconds * scale))
}

fn digits(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first `most` of some items, and how many more there are.
pub(super) fn listed(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let rest = items.len().saturating_sub(most);
    let list = items.take(most).collect::<Vec<_>>().join(", ");
    if rest == 0 { list } else { format!("{list} and {rest} more") }
}

/// With escapes for what could break a line, command a terminal, reorder the text around it, or not be XML.
pub(super) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// At most `length` characters. The middle goes, since names of weights differ at both ends.
pub(super) fn shortened(text: &str, length: usize) -> String {
    let count = text.chars().count();
    if count <= length {
        return text.into();
    }
    text.chars().take(length / 2).chain(['…']).chain(text.chars().skip(count + length / 2 + 1 - length)).collect()
}

/// Lines of about `width` characters at most.
pub(super) fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}
