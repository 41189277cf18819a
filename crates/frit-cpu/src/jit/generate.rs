//! Writes the loops of a program.
//!
//! The outer loops keep their counters and addresses in the frame, which leaves every register to the loops over a
//! tile, where the time goes.

use frit_ir::DType;
use frit_ir::kernel::Axis;

use super::assembler::Condition::{Less, NotLess};
use super::assembler::General::{Element, Frame, Limit, Pointer, Scratch};
use super::assembler::Integer::{Number, Register, Word};
use super::assembler::IntegerOp::{Add, And, Move, Mul, ShiftRight, Sub};
use super::assembler::{Address, Assembler, Integer, IntegerOp, Width};
use super::packed::packed_dtype;
use super::registers;
use super::sequence::{Base, Memory, Pace, Sequence, Small};
use crate::program::{self, Block, Location, Operation, Program, SUM_BLOCK, Statement};

/// More copies of a block than this gain nothing: four cover the latency of a multiply-add.
const MOST_COPIES: usize = 4;

/// How many more values than registers the copies of a block may hold. A few spills cost less than a stalled chain.
const TOLERATED_SPILLS: usize = 5;

/// Writes the body of the function, and gives the number of words in its frame.
pub fn generate<A: Assembler>(assembler: &mut A, program: &Program) -> usize {
    let origins = (0..program.frame.accesses).map(|access| program.frame.origin(access)).collect();
    let tile = program.frame.end();
    let (free_word, frame_words) = (tile + 1, tile + 1);
    let mut generator = Generator { assembler, program, origins, tile, free_word, frame_words, prefetcher: None };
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
    /// The block that asks for the next rows of the innermost loop, and that loop's axis. The hardware follows a row
    /// well enough, but it sits idle while a long block works in cache, and cannot guess where the next row starts.
    prefetcher: Option<(usize, Axis)>,
}

/// What stays the same through the loops of one block.
struct Context<'a> {
    block: &'a Block,
    /// The registers that accumulators take.
    pinned: usize,
    /// The addresses that are in registers.
    pointers: Vec<Base>,
    prefetched: Vec<(usize, DType)>,
}

impl<A: Assembler> Generator<'_, A> {
    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            let outer = (self.origins.clone(), self.free_word, self.prefetcher);
            match statement {
                Statement::Block(block) => self.block(*block),
                Statement::Loop { axis, body, flush } => {
                    let longest = self.longest_block(body).filter(|_| self.program.variant.prefetching);
                    self.prefetcher = longest.map(|block| (block, *axis));
                    self.repeat(*axis, body, flush, false);
                }
                Statement::Tiles(axis, body) => self.repeat(*axis, body, &[], true),
            }
            (self.origins, self.free_word, self.prefetcher) = outer;
        }
    }

    /// Among those that read memory along the tile, and are in no inner loop.
    fn longest_block(&self, statements: &[Statement]) -> Option<usize> {
        let blocks = statements.iter().filter_map(|statement| match statement {
            Statement::Block(block) => self.rows_read(*block).next().map(|_| *block),
            Statement::Tiles(_, body) => self.longest_block(body),
            Statement::Loop { .. } => None,
        });
        blocks.max_by_key(|&block| self.program.blocks[block].instructions.len())
    }

    fn rows_read(&self, block: usize) -> impl Iterator<Item = (usize, DType)> {
        self.program.blocks[block].instructions.iter().filter_map(|instruction| match instruction.operation {
            Operation::Read(Location::Memory(access, dtype)) if self.program.varies(access) => Some((access, dtype)),
            _ => None,
        })
    }

    /// Evaluates `first op second op ...` from left to right, into `Scratch`.
    fn calculate(&mut self, first: Integer, rest: &[(IntegerOp, Integer)]) {
        self.assembler.integer(Move, Scratch, first);
        rest.iter().for_each(|&(op, operand)| self.assembler.integer(op, Scratch, operand));
    }

    fn limit_scratch_to(&mut self, most: Integer) {
        let is_less = self.assembler.label();
        self.assembler.branch(Scratch, Less, most, is_less);
        self.assembler.integer(Move, Scratch, most);
        self.assembler.bind(is_less);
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

    fn repeat(&mut self, axis: Axis, body: &[Statement], flush: &[Statement], by_tiles: bool) {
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
            self.calculate(extent, &[(Sub, Word(done))]);
            self.limit_scratch_to(Word(program::Frame::TILE));
            self.assembler.store_word(tile, Scratch);
        }
        self.statements(body);
        if !flush.is_empty() {
            let (later, last) = (self.assembler.label(), Number(SUM_BLOCK as u16 - 1));
            self.calculate(Word(done), &[(And, last)]);
            self.assembler.branch(Scratch, Less, last, later);
            self.statements(flush);
            self.assembler.bind(later);
        }
        let advance = |this: &mut Self| {
            for &access in &moving {
                let (origin, steps) = (this.origins[access], [(Mul, Word(tile)), (Add, Word(this.origins[access]))]);
                this.assign(origin, Word(frame.stride(access, axis)), &steps[usize::from(!by_tiles)..]);
            }
        };
        if !by_tiles {
            advance(self);
            self.assign(done, Word(done), &[(Add, Number(1))]);
            return self.assembler.branch(Scratch, Less, extent, top);
        }
        // A short row is one tile, and moving its addresses on would take as long as its elements do.
        let end = self.assembler.label();
        self.assign(done, Word(done), &[(Add, Word(tile))]);
        self.assembler.branch(Scratch, NotLess, extent, end);
        advance(self);
        let itself = Register(Scratch);
        self.assembler.branch(Scratch, NotLess, itself, top);
        self.assembler.bind(end);
    }

    fn block(&mut self, id: usize) {
        let (block, one_lane) = (&self.program.blocks[id], Pace::ONE_LANE);
        let accumulators: usize = block.folds.iter().map(|fold| fold.cells.len()).sum();
        let copies = (A::VECTORS + TOLERATED_SPILLS) / (accumulators + most_live_values(block));
        let copies = copies.min(A::VECTORS.div_ceil(2) / accumulators.max(1)).clamp(1, MOST_COPIES);
        let mut context =
            Context { block, pinned: accumulators * copies, pointers: Vec::new(), prefetched: Vec::new() };
        self.load_pointers(id, &mut context);
        if !block.over_tile {
            return self.sequence(&Sequence::iteration(self.program, block, one_lane), &context);
        }

        let lanes = A::VECTOR_BYTES / block.instructions.iter().map(|it| it.lane.bytes()).max().unwrap_or(4);
        let small = if A::PACKS && lanes == A::VECTOR_BYTES / 4 { Small::Converted } else { Small::Extended };
        let mut pace = Pace { copies, width: Width::Lanes(lanes), lanes, small };
        self.assembler.integer(Move, Element, Number(0));
        if let Some(dtype) = packed_dtype(block).filter(|_| A::PACKS) {
            let (lanes, small) = (A::VECTOR_BYTES / dtype.size_in_bytes(), Small::Packed(dtype));
            self.iterate_while_whole(Pace { copies: copies.min(2), width: Width::Packed, lanes, small }, &context);
        }
        self.sequence(&Sequence::start_folds(block, copies), &context);
        if let Some(access) = self.streamed_access(block, lanes) {
            // Streamed stores must be aligned, so a part of a vector, or single lanes, lead up to a boundary.
            let (start, within_vector) = (Word(self.origins[access]), Number(A::VECTOR_BYTES as u16 - 1));
            let element_bits = Number((A::VECTOR_BYTES / lanes).ilog2() as u16);
            self.calculate(Number(0), &[(Sub, start), (And, within_vector), (ShiftRight, element_bits)]);
            self.limit_scratch_to(Word(self.tile));
            self.assembler.integer(Move, Limit, Register(Scratch));
            if A::MASKS {
                self.iterate_masked(lanes, &context)
            } else {
                self.iterate(one_lane, &context)
            }
            pace.width = Width::Streamed;
        }
        self.iterate_while_whole(pace, &context);
        if copies > 1 {
            self.iterate_while_whole(Pace { copies: 1, ..pace }, &context);
        }
        if A::MASKS {
            self.assembler.integer(Move, Limit, Word(self.tile));
            self.iterate_masked(lanes, &context);
        }
        self.sequence(&Sequence::merge_lanes(block, pace), &context);
        if !A::MASKS {
            self.iterate_while_whole(one_lane, &context);
        }
        self.sequence(&Sequence::finish_folds(self.program, block), &context);
    }

    /// An address that gets no register is loaded for each use, and is not prefetched.
    fn load_pointers(&mut self, id: usize, context: &mut Context<'_>) {
        for access in context.block.accesses() {
            if context.pointers.len() < A::POINTERS && !context.pointers.contains(&Base::Buffer(access)) {
                self.assembler.integer(Move, Pointer(context.pointers.len()), Word(self.origins[access]));
                context.pointers.push(Base::Buffer(access));
            }
        }
        let Some((_, axis)) = self.prefetcher.filter(|prefetcher| prefetcher.0 == id) else { return };
        let moving = self.rows_read(id).filter(|&(access, _)| self.program.accesses[access].contains(axis));
        context.prefetched = moving.take(A::POINTERS - context.pointers.len()).collect();
        for &(access, _) in &context.prefetched {
            let pointer = Pointer(context.pointers.len());
            self.assembler.integer(Move, pointer, Word(self.origins[access]));
            self.assembler.integer(Add, pointer, Word(self.program.frame.stride(access, axis)));
            context.pointers.push(Base::NextRow(access));
        }
    }

    fn streamed_access(&self, block: &Block, lanes: usize) -> Option<usize> {
        let [(Location::Memory(access, dtype), _)] = block.writes[..] else { return None };
        let fills_vectors = dtype.size_in_bytes() * lanes == A::VECTOR_BYTES;
        (A::STREAMS && self.program.variant.streaming && fills_vectors).then_some(access)
    }

    /// Iterates for as long as the rest of the tile holds a whole iteration.
    fn iterate_while_whole(&mut self, pace: Pace, context: &Context<'_>) {
        self.assembler.integer(Move, Limit, Word(self.tile));
        self.assembler.integer(Sub, Limit, Number((pace.copies * pace.lanes - 1) as u16));
        self.iterate(pace, context);
    }

    fn iterate(&mut self, pace: Pace, context: &Context<'_>) {
        let mut body = Sequence::iteration(self.program, context.block, pace);
        if pace.width != Width::One {
            context.prefetched.iter().for_each(|&(access, dtype)| body.prefetch(access, dtype, pace));
        }
        let (top, end) = (self.assembler.label(), self.assembler.label());
        self.assembler.branch(Element, NotLess, Register(Limit), end);
        self.assembler.bind(top);
        self.sequence(&body, context);
        self.assembler.integer(Add, Element, Number((pace.copies * pace.lanes) as u16));
        self.assembler.branch(Element, Less, Register(Limit), top);
        self.assembler.bind(end);
    }

    /// Takes all the elements before `Limit` at once. They must be fewer than `lanes`.
    fn iterate_masked(&mut self, lanes: usize, context: &Context<'_>) {
        let (pace, end) = (Pace { width: Width::Masked(lanes), lanes, ..Pace::ONE_LANE }, self.assembler.label());
        self.assembler.branch(Element, NotLess, Register(Limit), end);
        self.calculate(Register(Limit), &[(Sub, Register(Element))]);
        self.assembler.mask_first_lanes();
        self.sequence(&Sequence::iteration(self.program, context.block, pace), context);
        self.assembler.integer(Move, Element, Register(Limit));
        self.assembler.bind(end);
    }

    fn sequence(&mut self, sequence: &Sequence, context: &Context<'_>) {
        let origins = &self.origins;
        let locate = |assembler: &mut A, Memory { base, ahead, dtype, moves, .. }: Memory| {
            let (base, start) = match (base, context.pointers.iter().position(|&held| held == base)) {
                (_, Some(register)) => (Pointer(register), 0),
                (Base::Word(word), _) => (Frame, 8 * word),
                (Base::PositionOf(access), _) => (Frame, 8 * origins[access]),
                (Base::Buffer(access) | Base::NextRow(access), _) => {
                    assembler.integer(Move, Scratch, Word(origins[access]));
                    (Scratch, 0)
                }
            };
            Address { base, offset: (start + ahead * dtype.size_in_bytes()) as i32, dtype, moves }
        };
        let spill_start = self.free_word.next_multiple_of(8);
        let spill_end = registers::emit(self.assembler, sequence, context.pinned, spill_start, &locate);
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
