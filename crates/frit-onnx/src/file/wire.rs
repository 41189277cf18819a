//! Protobuf's encoding. Every length is checked against what is left of its message before anything is allocated.

use std::io::{Read, Seek};

use frit::Result;

use crate::error::{refuse, require};
use crate::memory;

/// A subgraph takes three levels: a graph, a node and an attribute.
const MOST_LEVELS: usize = 100;

/// An empty message is two bytes in the file, and may be two hundred in memory.
const MOST_PARTS: usize = 1 << 22;

pub trait Stream: Read + Seek {}
impl<T: Read + Seek> Stream for T {}

pub trait Message: Default {
    /// Takes in one field. Whatever is left unread of it is skipped.
    fn take(&mut self, number: u64, field: Field<'_, '_>) -> Result<()>;
}

/// The message that fills the stream.
pub fn read<T: Message>(stream: &mut dyn Stream, length: u64) -> Result<T> {
    Reader { stream, position: 0, level: 0, parts: 0, held: 0 }.message(length)
}

struct Reader<'a> {
    stream: &'a mut dyn Stream,
    position: u64,
    level: usize,
    /// The messages and strings so far.
    parts: usize,
    /// About how many bytes of memory they and their numbers take.
    held: u64,
}

impl Reader<'_> {
    fn message<T: Message>(&mut self, end: u64) -> Result<T> {
        require!(
            self.level < MOST_LEVELS,
            Format,
            "the graphs or types are nested too deeply: subgraphs may be 32 deep"
        );
        self.count::<T>()?;
        self.level += 1;
        let mut message = T::default();
        while self.position < end {
            let key = self.varint(end)?;
            let (encoding, length) = match key & 7 {
                0 => (Encoding::Varint(self.varint(end)?), 0),
                1 => (Encoding::Fixed, 8),
                2 => (Encoding::Counted, self.varint(end)?),
                5 => (Encoding::Fixed, 4),
                _ => return self.damaged("an unknown kind of field"),
            };
            if length > end - self.position {
                return self.damaged(&format!("a field of {length} bytes where {} are left", end - self.position));
            }
            let end = self.position + length;
            message.take(key >> 3, Field { reader: self, encoding, end })?;
            self.stream.seek_relative((end - self.position) as i64)?;
            self.position = end;
        }
        self.level -= 1;
        Ok(message)
    }

    fn count<T>(&mut self) -> Result<()> {
        (self.parts, self.held) = (self.parts + 1, self.held + size_of::<T>() as u64);
        require!(self.parts <= MOST_PARTS, Format, "the file has more than {MOST_PARTS} messages and strings");
        Ok(())
    }

    fn varint(&mut self, end: u64) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7).take((end - self.position).min(10) as usize) {
            let mut byte = [0];
            self.stream.read_exact(&mut byte)?;
            self.position += 1;
            number |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(number);
            }
        }
        self.damaged("a number with no end")
    }

    fn damaged<T>(&self, fault: &str) -> Result<T> {
        refuse!(Format, "the file is cut short, damaged or not ONNX: at byte {} there is {fault}", self.position)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Encoding {
    Varint(u64),
    Fixed,
    Counted,
}

pub struct Field<'a, 'b> {
    reader: &'a mut Reader<'b>,
    encoding: Encoding,
    end: u64,
}

impl Field<'_, '_> {
    pub fn length(&self) -> u64 {
        self.end - self.reader.position
    }

    /// Leaves its bytes to be read later. Gives where they start in the file, and how many there are.
    pub fn defer(self) -> (u64, u64) {
        self.reader.held += self.length();
        (self.reader.position, self.length())
    }

    pub fn integer(self) -> Result<i64> {
        match self.encoding {
            Encoding::Varint(number) => Ok(number as i64),
            _ => self.reader.damaged("no integer where one belongs"),
        }
    }

    /// Appends one integer, or a packed run of them.
    pub fn integers(self, list: &mut Vec<i64>) -> Result<()> {
        if self.encoding != Encoding::Counted {
            self.reader.held += 8;
            return memory::extend(list, [self.integer()?]);
        }
        while self.reader.position < self.end {
            self.reader.held += 8;
            memory::extend(list, [self.reader.varint(self.end)? as i64])?;
        }
        Ok(())
    }

    /// Appends one float, or a packed run of them.
    pub fn floats(self, list: &mut Vec<f32>) -> Result<()> {
        if !self.length().is_multiple_of(4) {
            return self.reader.damaged("a part of a float");
        }
        memory::extend(list, self.bytes()?.as_chunks().0.iter().copied().map(f32::from_le_bytes))
    }

    pub fn bytes(self) -> Result<Vec<u8>> {
        if let Encoding::Varint(_) = self.encoding {
            return self.reader.damaged("an integer where bytes belong");
        }
        let mut bytes = memory::zeros(self.length())?;
        self.reader.stream.read_exact(&mut bytes)?;
        self.reader.held += self.length();
        self.reader.position = self.end;
        Ok(bytes)
    }

    pub fn text(self) -> Result<String> {
        self.reader.count::<String>()?;
        let bytes = self.bytes()?;
        Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    pub fn message<T: Message>(self) -> Result<T> {
        Ok(self.weighed()?.0)
    }

    /// The message, and about how many bytes of memory it takes once its tensors are read.
    pub fn weighed<T: Message>(self) -> Result<(T, u64)> {
        if self.encoding != Encoding::Counted {
            return self.reader.damaged("a number where a message belongs");
        }
        let before = self.reader.held;
        Ok((self.reader.message(self.end)?, self.reader.held - before))
    }
}
