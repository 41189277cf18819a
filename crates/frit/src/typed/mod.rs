//! Shapes that are checked when the program is compiled.
