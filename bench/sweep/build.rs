//! Turns the Rust in `cases.txt` into a `match` from each expression's text to a function.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=cases.txt");
    let table = fs::read_to_string("cases.txt")?;
    let code = table.lines().filter(|line| line.starts_with(char::is_alphabetic));
    let expressions: BTreeSet<&str> = code.map(|line| line.split_once(" | ").map_or(line, |sides| sides.0)).collect();
    let arms: String = expressions.iter().map(|code| format!("{code:?} => Some(|[a, b, c]| {code}),\n")).collect();
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    fs::write(folder.join("cases.rs"), format!("match code {{\n{arms}_ => None }}"))
}
