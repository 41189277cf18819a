//! Python's pickle format, protocols 2 to 5, read as data.
//!
//! A pickle is a program for a stack machine. This machine builds the same graph of objects as Python's, but a call is
//! only written down. Objects refer to each other by position, so sharing copies nothing and no drop recurses.

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::ops::Index;

use super::globals::Global;
use super::opcodes::*;
use crate::files::failure::invalid;
use crate::files::input::{read_array, read_bytes, read_integer, skip};

/// Enough for 400,000 tensors. It bounds the memory, since a step makes one object at most.
const MOST_STEPS: usize = 1 << 24;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(u32);

pub(super) enum Object {
    Integer(i64),
    Text(String),
    /// A list or a tuple.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dictionary(Vec<Id>),
    Global(Global),
    Call(Global, Id),
    /// Describes something that is stored outside the pickle.
    Persistent(Id),
    /// A value that has no bearing on tensors: `None`, a float, bytes, a set or a huge integer.
    Other,
}

pub(super) struct Pickle {
    objects: Vec<Object>,
    pub root: Id,
}

impl Pickle {
    /// Reads up to the end of one pickle, and no further.
    pub fn read(input: &mut dyn BufRead) -> io::Result<Self> {
        let mut machine = Machine { input, objects: vec![], stack: vec![], marks: vec![], memo: HashMap::new() };
        for _ in 0..MOST_STEPS {
            match read_array(&mut machine.input)? {
                [STOP] => return Ok(Self { root: machine.pop()?, objects: machine.objects }),
                [opcode] => machine.step(opcode)?,
            }
        }
        Err(invalid(format!("its pickle is longer than {MOST_STEPS} steps")))
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    pub fn sequence(&self, id: Id) -> Option<&[Id]> {
        if let Object::Sequence(items) = &self[id] { Some(items) } else { None }
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Object::Text(text) = &self[id] { Some(text) } else { None }
    }

    /// An integer that is not negative.
    pub fn count(&self, id: Id) -> Option<u64> {
        if let Object::Integer(number) = self[id] { number.try_into().ok() } else { None }
    }
}

impl Index<Id> for Pickle {
    type Output = Object;

    fn index(&self, Id(position): Id) -> &Object {
        &self.objects[position as usize]
    }
}

struct Machine<'a> {
    input: &'a mut dyn BufRead,
    objects: Vec<Object>,
    stack: Vec<Id>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

fn damaged() -> io::Error {
    invalid("its pickle is damaged")
}

impl Machine<'_> {
    fn step(&mut self, opcode: u8) -> io::Result<()> {
        match opcode {
            PROTO => skip(&mut self.input, 1)?,
            FRAME => skip(&mut self.input, 8)?,
            MARK => self.marks.push(self.stack.len()),
            // The attributes that `BUILD` sets and the items of a set are of no use.
            POP | BUILD => self.pop().map(drop)?,
            POP_MARK | ADDITEMS => self.pop_marked().map(drop)?,
            BINPUT => self.number(1).and_then(|slot| self.remember(slot))?,
            LONG_BINPUT => self.number(4).and_then(|slot| self.remember(slot))?,
            MEMOIZE => self.remember(self.memo.len() as u64)?,
            BINGET => self.recall(1)?,
            LONG_BINGET => self.recall(4)?,
            APPEND => self.pop_last(1).and_then(|items| self.extend(items))?,
            SETITEM => self.pop_last(2).and_then(|items| self.extend(items))?,
            APPENDS | SETITEMS => self.pop_marked().and_then(|items| self.extend(items))?,
            _ => {
                let object = self.make(opcode)?;
                self.stack.push(Id(self.objects.len() as u32));
                self.objects.push(object);
            }
        }
        Ok(())
    }

    /// Carries out an opcode that makes an object.
    fn make(&mut self, opcode: u8) -> io::Result<Object> {
        Ok(match opcode {
            NEWFALSE => Object::Integer(0),
            NEWTRUE => Object::Integer(1),
            BININT1 => Object::Integer(self.number(1)? as i64),
            BININT2 => Object::Integer(self.number(2)? as i64),
            BININT => Object::Integer((self.number(4)? as i32).into()),
            INT => Object::Integer(self.line()?.parse().map_err(|_| damaged())?),
            LONG1 => integer(&self.counted(1)?),
            LONG4 => integer(&self.counted(4)?),

            SHORT_BINUNICODE | SHORT_BINSTRING => self.text(1)?,
            BINUNICODE | BINSTRING => self.text(4)?,
            BINUNICODE8 => self.text(8)?,

            EMPTY_TUPLE | EMPTY_LIST => Object::Sequence(Vec::new()),
            TUPLE1 => Object::Sequence(self.pop_last(1)?),
            TUPLE2 => Object::Sequence(self.pop_last(2)?),
            TUPLE3 => Object::Sequence(self.pop_last(3)?),
            TUPLE => Object::Sequence(self.pop_marked()?),
            EMPTY_DICT => Object::Dictionary(Vec::new()),

            GLOBAL => Object::Global(Global::find(&self.line()?, &self.line()?)?),
            STACK_GLOBAL => self.global_from_stack()?,
            REDUCE | NEWOBJ => self.call()?,
            BINPERSID => Object::Persistent(self.pop()?),

            NONE | EMPTY_SET => Object::Other,
            BINFLOAT => self.number(8).map(|_| Object::Other)?,
            SHORT_BINBYTES => self.counted(1).map(|_| Object::Other)?,
            BINBYTES => self.counted(4).map(|_| Object::Other)?,
            BINBYTES8 | BYTEARRAY8 => self.counted(8).map(|_| Object::Other)?,
            FROZENSET => self.pop_marked().map(|_| Object::Other)?,
            _ => return Err(invalid(format!("its pickle has the opcode {opcode:#04x}, which frit does not read"))),
        })
    }

    fn global_from_stack(&mut self) -> io::Result<Object> {
        let (name, module) = (self.pop()?, self.pop()?);
        let (Object::Text(module), Object::Text(name)) = (self.object(module), self.object(name)) else {
            return Err(damaged());
        };
        Global::find(module, name).map(Object::Global)
    }

    fn call(&mut self) -> io::Result<Object> {
        let (arguments, function) = (self.pop()?, self.pop()?);
        let &Object::Global(function) = self.object(function) else { return Err(damaged()) };
        Ok(Object::Call(function, arguments))
    }

    /// Adds to the list or dictionary on top of the stack.
    fn extend(&mut self, new: Vec<Id>) -> io::Result<()> {
        let Id(top) = self.top()?;
        match &mut self.objects[top as usize] {
            Object::Sequence(items) | Object::Dictionary(items) => items.extend(new),
            // Python 3 makes an `OrderedDict` empty, and then fills it.
            made @ Object::Call(Global::Dictionary, _) => *made = Object::Dictionary(new),
            _ => return Err(damaged()),
        }
        Ok(())
    }

    fn remember(&mut self, slot: u64) -> io::Result<()> {
        self.memo.insert(slot, self.top()?);
        Ok(())
    }

    fn recall(&mut self, width: usize) -> io::Result<()> {
        let slot = self.number(width)?;
        self.stack.push(*self.memo.get(&slot).ok_or_else(damaged)?);
        Ok(())
    }

    fn object(&self, Id(position): Id) -> &Object {
        &self.objects[position as usize]
    }

    fn top(&self) -> io::Result<Id> {
        self.stack.last().copied().ok_or_else(damaged)
    }

    fn pop(&mut self) -> io::Result<Id> {
        self.stack.pop().ok_or_else(damaged)
    }

    fn pop_last(&mut self, count: usize) -> io::Result<Vec<Id>> {
        let height = self.stack.len().checked_sub(count).ok_or_else(damaged)?;
        Ok(self.stack.split_off(height))
    }

    fn pop_marked(&mut self) -> io::Result<Vec<Id>> {
        let height = self.marks.pop().filter(|&height| height <= self.stack.len()).ok_or_else(damaged)?;
        Ok(self.stack.split_off(height))
    }

    fn number(&mut self, width: usize) -> io::Result<u64> {
        read_integer(&mut self.input, width)
    }

    /// Bytes that follow their own count.
    fn counted(&mut self, width: usize) -> io::Result<Vec<u8>> {
        let count = self.number(width)?;
        read_bytes(&mut self.input, count)
    }

    fn text(&mut self, width: usize) -> io::Result<Object> {
        Ok(Object::Text(String::from_utf8_lossy(&self.counted(width)?).into()))
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.input.read_line(&mut line)?;
        if line.pop() == Some('\n') { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

/// From two's complement, with the least byte first.
fn integer(bytes: &[u8]) -> Object {
    match bytes.split_last() {
        None => Object::Integer(0),
        Some((&top, rest)) if rest.len() < 8 => {
            Object::Integer(rest.iter().rfold((top as i8).into(), |number, &byte| number << 8 | i64::from(byte)))
        }
        Some(_) => Object::Other,
    }
}
