//! Byte-pair encoding: neighbours are merged, best first, until none can be.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A run of the word, and its token. Only a single character can lack one.
#[derive(Clone, Copy)]
pub struct Symbol {
    pub start: usize,
    pub end: usize,
    pub token: Option<u32>,
}

/// The symbols that `word` ends as. `join` gives the rank of merging two neighbours, and the token that they make. The
/// lowest rank goes first, and of equals the leftmost.
pub fn merge(
    word: &str,
    token_of: impl Fn(&str) -> Option<u32>,
    join: impl Fn(Symbol, Symbol) -> Option<(i64, u32)>,
) -> Vec<Symbol> {
    let character = |(start, text): (usize, &str)| Symbol { start, end: start + text.len(), token: token_of(text) };
    let mut symbols: Vec<Symbol> = word.match_indices(|_| true).map(character).collect();
    // A symbol stays at the index of its first character. These are indexes, and out of range at the word's ends.
    let mut previous: Vec<usize> = (0..symbols.len()).map(|at| at.wrapping_sub(1)).collect();
    let mut next: Vec<usize> = (1..=symbols.len()).collect();

    let candidate = |symbols: &[Symbol], left: usize, right: usize| {
        let (rank, token) = join(*symbols.get(left)?, *symbols.get(right)?)?;
        Some(Reverse((rank, left, right, symbols[right].end, token)))
    };
    let mut queue: BinaryHeap<_> = (1..symbols.len()).filter_map(|at| candidate(&symbols, at - 1, at)).collect();
    while let Some(Reverse((_, left, right, end, token))) = queue.pop() {
        // Either of the two may have been merged since.
        if next[left] != right || symbols[right].end != end {
            continue;
        }
        (symbols[left].end, symbols[left].token) = (end, Some(token));
        next[left] = std::mem::replace(&mut next[right], MERGED);
        if let Some(previous) = previous.get_mut(next[left]) {
            *previous = left;
        }
        queue.extend(candidate(&symbols, previous[left], left));
        queue.extend(candidate(&symbols, left, next[left]));
    }
    symbols.into_iter().zip(next).filter_map(|(symbol, next)| (next != MERGED).then_some(symbol)).collect()
}

/// What follows a symbol that is now part of the one before it.
const MERGED: usize = usize::MAX;
