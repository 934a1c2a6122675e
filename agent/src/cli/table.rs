//! Rows as aligned columns.

/// A longer cell pushes the rest of its own row aside. Another machine may have written it, and `format!` panics at 65,536.
const WIDEST: usize = 256;

pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [head.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len().min(WIDEST)).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<width$}")).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_of_any_length_is_shown_whole() {
        let long = "x".repeat(70_000);
        let shown = table(["A", "B"], [[long.clone(), "b".into()]]);
        assert_eq!(shown, format!("{:WIDEST$}  B\n{long}  b\n", "A"));
    }
}
