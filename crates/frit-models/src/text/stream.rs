//! Decoding tokens as they come.

use frit::{Error, Result};

use super::Tokenizer;

/// Turns tokens into pieces of text that join to exactly what decoding them all at once gives.
///
/// A token's text depends on its neighbours: a character may span tokens, and a first token may lose its leading space.
/// So tokens wait until their text is settled, and are decoded behind those of the piece before.
pub struct TextStream<'a> {
    tokenizer: &'a Tokenizer,
    /// The tokens of the last piece, then those that wait.
    window: Vec<u32>,
    /// How many of `window` made the last piece.
    settled: usize,
}

impl<'a> TextStream<'a> {
    pub fn new(tokenizer: &'a Tokenizer) -> Self {
        Self { tokenizer, window: Vec::new(), settled: 0 }
    }

    /// The text that `token` completes, which may be none.
    pub fn push(&mut self, token: u32) -> Result<String> {
        let Some(spelling) = self.tokenizer.spelling(token) else { return Ok(String::new()) };
        self.window.push(token);
        // A run of tokens such as <0xC3> is decoded as one, and a stray byte at its end spoils all of it.
        if spelling.starts_with("<0x") {
            return Ok(String::new());
        }
        let piece = self.waiting_text()?;
        if piece.is_empty() || piece.ends_with(char::REPLACEMENT_CHARACTER) {
            return Ok(String::new());
        }
        self.window.drain(..self.settled);
        self.settled = self.window.len();
        Ok(piece)
    }

    /// The text of the tokens that still wait, which is the last piece if no more follow.
    pub fn waiting_text(&self) -> Result<String> {
        let before = self.tokenizer.decode(&self.window[..self.settled])?;
        let text = self.tokenizer.decode(&self.window)?;
        let piece = text.strip_prefix(&before).map(String::from);
        piece.ok_or_else(|| Error::msg("this tokenizer cannot stream: later tokens change the text of earlier ones"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Token 0 is special, and `words` follow.
    fn tokenizer(words: &[&str], decoder: Value) -> Tokenizer {
        let vocabulary: Value = ["<s>"].iter().chain(words).zip(0..).map(|(word, token)| (*word, token)).collect();
        let special = json!({
            "id": 0, "content": "<s>", "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        });
        let model = json!({"type": "BPE", "vocab": vocabulary, "merges": []});
        Tokenizer::parse(&json!({"added_tokens": [special], "decoder": decoder, "model": model}).to_string()).unwrap()
    }

    /// Tokens 1 to 3 are the bytes of "€", and 4 holds a space and the first of them.
    fn byte_level() -> Tokenizer {
        let decoder = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        tokenizer(&["â", "Ĥ", "¬", "Ġâ", "a"], decoder)
    }

    /// Tokens 1 to 3 are the bytes of "€".
    fn sentence_piece() -> Tokenizer {
        let steps = json!([
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]);
        tokenizer(&["<0xE2>", "<0x82>", "<0xAC>", "▁", "▁a"], json!({"type": "Sequence", "decoders": steps}))
    }

    fn pieces(tokenizer: &Tokenizer, tokens: &[u32]) -> Vec<String> {
        let mut stream = TextStream::new(tokenizer);
        let mut pieces: Vec<_> = tokens.iter().map(|&token| stream.push(token).unwrap()).collect();
        pieces.push(stream.waiting_text().unwrap());
        pieces
    }

    #[test]
    fn a_character_waits_for_its_last_byte() {
        assert_eq!(pieces(&byte_level(), &[5, 4, 2, 3, 5]), ["a", "", "", " €", "a", ""]);
        assert_eq!(pieces(&sentence_piece(), &[5, 1, 2, 3, 5]), ["a", "", "", "", "€ a", ""]);
    }

    #[test]
    fn pieces_join_to_the_full_decode_for_every_short_sequence() {
        // Token 6 is not in the vocabulary.
        const CHOICES: u32 = 7;
        for tokenizer in [byte_level(), sentence_piece()] {
            for number in 0..CHOICES.pow(5) {
                let tokens: Vec<_> = (0..5).map(|digit| number / CHOICES.pow(digit) % CHOICES).collect();
                assert_eq!(pieces(&tokenizer, &tokens).concat(), tokenizer.decode(&tokens).unwrap(), "{tokens:?}");
            }
        }
    }
}
