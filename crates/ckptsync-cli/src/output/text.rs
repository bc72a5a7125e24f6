//! Formats text for a terminal.

/// Replaces control characters, so that text from a store cannot send commands to the terminal.
pub(super) fn printable(text: &str) -> String {
    text.replace(
        |next: char| next.is_control() && next != '\n' && next != '\t',
        "\u{fffd}",
    )
}

/// Formats `rows` in aligned columns, leaving out any column that is entirely empty.
pub(crate) fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let padding = |cell: &String, width: usize| " ".repeat(width + 2 - cell.chars().count());
        let cells = row
            .iter()
            .zip(widths)
            .filter(|(_, width)| *width > 0)
            .map(|(cell, width)| format!("{cell}{}", padding(cell, width)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
