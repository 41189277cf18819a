//! Writes the loops of a program.
//!
//! The outer loops keep their counters and addresses in the frame, which leaves every register to the loops over a
//! tile, where the time goes.

use super::assembler::Condition::{Less, NotLess};
use super::assembler::General::{Element, Frame, Limit, Pointer, Scratch};
use super::assembler::Integer::{Number, Register, Word};
use super::assembler::IntegerOp::{Add, And, Move, Mul, Sub};
use super::assembler::{Address, Assembler, Integer, IntegerOp, Width};
use super::registers;
use super::sequence::{Base, Memory, Pace, Sequence};
use crate::program::{self, Block, Location, Program, SUM_BLOCK, Statement};

/// More copies of a block than this gain nothing: four cover the latency of a multiply-add.
const MOST_COPIES: usize = 4;

/// Writes the body of the function, and gives the number of words in its frame.
pub fn generate<A: Assembler>(assembler: &mut A, program: &Program) -> usize {
    let origins = (0..program.frame.accesses).map(|access| program.frame.origin(access)).collect();
    let tile = program.frame.end();
    let mut generator = Generator { assembler, program, origins, tile, free_word: tile + 1, frame_words: tile + 1 };
    generator.statements(&program.statements);
    generator.frame_words
}

struct Generator<'a, A> {
    assembler: &'a mut A,
    program: &'a Program,
    /// The word that holds each access's address in the current loop.
    origins: Vec<usize>,
    /// The word that holds the length of the current tile.
    tile: usize,
    free_word: usize,
    frame_words: usize,
}

impl<A: Assembler> Generator<'_, A> {
    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            let (origins, free_word) = (self.origins.clone(), self.free_word);
            match statement {
                Statement::Block(block) => self.block(&self.program.blocks[*block]),
                Statement::Loop { axis, body, flush } => self.repeat(*axis, body, flush, false),
                Statement::Tiles(axis, body) => self.repeat(*axis, body, &[], true),
            }
            (self.origins, self.free_word) = (origins, free_word);
        }
    }

    /// Evaluates `first op second op ...` from left to right, into `Scratch`.
    fn calculate(&mut self, first: Integer, rest: &[(IntegerOp, Integer)]) {
        self.assembler.integer(Move, Scratch, first);
        rest.iter().for_each(|&(op, operand)| self.assembler.integer(op, Scratch, operand));
    }

    fn assign(&mut self, word: usize, first: Integer, rest: &[(IntegerOp, Integer)]) {
        self.calculate(first, rest);
        self.assembler.store_word(word, Scratch);
    }

    fn new_word(&mut self, value: Integer) -> usize {
        self.free_word += 1;
        self.frame_words = self.frame_words.max(self.free_word);
        self.assign(self.free_word - 1, value, &[]);
        self.free_word - 1
    }

    fn uses(&self, statements: &[Statement], access: usize) -> bool {
        statements.iter().any(|statement| match statement {
            Statement::Block(block) => self.program.blocks[*block].accesses().any(|used| used == access),
            Statement::Loop { body, .. } | Statement::Tiles(_, body) => self.uses(body, access),
        })
    }

    fn repeat(&mut self, axis: usize, body: &[Statement], flush: &[Statement], by_tiles: bool) {
        let frame = self.program.frame;
        let (extent, tile) = (Word(frame.extent(axis)), self.tile);
        if by_tiles && self.program.variant.single_tile {
            self.assign(tile, extent, &[]);
            return self.statements(body);
        }
        let moves = |&access: &usize| self.program.accesses[access].contains(axis) && self.uses(body, access);
        let moving: Vec<usize> = (0..frame.accesses).filter(moves).collect();
        for &access in &moving {
            self.origins[access] = self.new_word(Word(self.origins[access]));
        }
        let (done, top) = (self.new_word(Number(0)), self.assembler.label());
        self.assembler.bind(top);
        if by_tiles {
            let is_last = self.assembler.label();
            self.calculate(extent, &[(Sub, Word(done))]);
            self.assembler.branch(Scratch, Less, Word(program::Frame::TILE), is_last);
            self.calculate(Word(program::Frame::TILE), &[]);
            self.assembler.bind(is_last);
            self.assembler.store_word(tile, Scratch);
        }
        self.statements(body);
        if !flush.is_empty() {
            let (later, last) = (self.assembler.label(), Number(SUM_BLOCK as i32 - 1));
            self.calculate(Word(done), &[(And, last)]);
            self.assembler.branch(Scratch, Less, last, later);
            self.statements(flush);
            self.assembler.bind(later);
        }
        for access in moving {
            let (origin, steps) = (self.origins[access], [(Mul, Word(tile)), (Add, Word(self.origins[access]))]);
            self.assign(origin, Word(frame.stride(access, axis)), &steps[usize::from(!by_tiles)..]);
        }
        self.assign(done, Word(done), &[(Add, if by_tiles { Word(tile) } else { Number(1) })]);
        self.assembler.branch(Scratch, Less, extent, top);
    }

    fn block(&mut self, block: &Block) {
        let mut pointers: Vec<usize> = block.accesses().collect();
        pointers.sort_unstable();
        pointers.dedup();
        pointers.truncate(A::POINTERS);
        for (register, &access) in pointers.iter().enumerate() {
            self.assembler.integer(Move, Pointer(register), Word(self.origins[access]));
        }
        let one_lane = Pace { copies: 1, width: Width::One, lanes: 1 };
        if !block.over_tile {
            return self.sequence(&Sequence::iteration(self.program, block, one_lane), 0, &pointers);
        }

        let accumulators: usize = block.folds.iter().map(|fold| fold.cells.len()).sum();
        let copies = ((A::VECTORS - 2) / (accumulators + most_live_values(block))).clamp(1, MOST_COPIES);
        let mut pace = Pace { copies, width: Width::Vector, lanes: A::LANES };
        let pinned = accumulators * copies;
        self.assembler.integer(Move, Element, Number(0));
        self.sequence(&Sequence::start_folds(block, copies), pinned, &pointers);
        if let Some(access) = self.streamed_access(block) {
            // Streamed stores must be aligned, so single lanes lead up to a boundary.
            let (start, is_short) = (Word(self.origins[access]), self.assembler.label());
            self.calculate(Number(0), &[(Sub, start), (And, Number(4 * A::LANES as i32 - 1))]);
            self.assembler.integer(IntegerOp::ShiftRight, Scratch, Number(2));
            self.assembler.branch(Scratch, Less, Word(self.tile), is_short);
            self.calculate(Word(self.tile), &[]);
            self.assembler.bind(is_short);
            self.assembler.integer(Move, Limit, Register(Scratch));
            self.iterate(block, one_lane, pinned, &pointers);
            pace.width = Width::Streamed;
        }
        self.iterate_while_whole(block, pace, pinned, &pointers);
        if copies > 1 {
            self.iterate_while_whole(block, Pace { copies: 1, ..pace }, pinned, &pointers);
        }
        self.sequence(&Sequence::merge_lanes(block, pace), pinned, &pointers);
        self.iterate_while_whole(block, one_lane, pinned, &pointers);
        self.sequence(&Sequence::finish_folds(self.program, block), pinned, &pointers);
    }

    fn streamed_access(&self, block: &Block) -> Option<usize> {
        match block.writes[..] {
            [(Location::Memory(access, dtype), _)] if self.program.variant.streaming && dtype.size_in_bytes() == 4 => {
                Some(access)
            }
            _ => None,
        }
    }

    /// Iterates for as long as the rest of the tile holds a whole iteration.
    fn iterate_while_whole(&mut self, block: &Block, pace: Pace, pinned: usize, pointers: &[usize]) {
        self.assembler.integer(Move, Limit, Word(self.tile));
        self.assembler.integer(Sub, Limit, Number((pace.copies * pace.lanes - 1) as i32));
        self.iterate(block, pace, pinned, pointers);
    }

    fn iterate(&mut self, block: &Block, pace: Pace, pinned: usize, pointers: &[usize]) {
        let (top, end) = (self.assembler.label(), self.assembler.label());
        self.assembler.branch(Element, NotLess, Register(Limit), end);
        self.assembler.bind(top);
        self.sequence(&Sequence::iteration(self.program, block, pace), pinned, pointers);
        self.assembler.integer(Add, Element, Number((pace.copies * pace.lanes) as i32));
        self.assembler.branch(Element, Less, Register(Limit), top);
        self.assembler.bind(end);
    }

    /// `pointers` lists the accesses whose addresses are in registers.
    fn sequence(&mut self, sequence: &Sequence, pinned: usize, pointers: &[usize]) {
        let origins = &self.origins;
        let locate = |assembler: &mut A, Memory { base, ahead, dtype, moves, .. }: Memory| {
            let (base, start) = match base {
                Base::Word(word) => (Frame, 8 * word),
                Base::PositionOf(access) => (Frame, 8 * origins[access]),
                Base::Buffer(access) => match pointers.iter().position(|&held| held == access) {
                    Some(register) => (Pointer(register), 0),
                    None => {
                        assembler.integer(Move, Scratch, Word(origins[access]));
                        (Scratch, 0)
                    }
                },
            };
            Address { base, offset: (start + ahead * dtype.size_in_bytes()) as i32, dtype, moves }
        };
        let spill_start = self.free_word.next_multiple_of(8);
        let spill_end = registers::emit(self.assembler, sequence, pinned, spill_start, &locate);
        self.frame_words = self.frame_words.max(spill_end);
    }
}

/// The most computed values that are needed at once. Those that are fetched can always be fetched again.
fn most_live_values(block: &Block) -> usize {
    let mut changes = vec![0isize; block.instructions.len() + 1];
    for (id, last_use) in block.last_uses().into_iter().enumerate() {
        if !block.instructions[id].operands.is_empty() {
            changes[id] += 1;
            changes[last_use] -= 1;
        }
    }
    let live = changes.iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    live.max().unwrap_or(0).max(1) as usize
}
