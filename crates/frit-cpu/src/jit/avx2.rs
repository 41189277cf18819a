//! The assembler for x86-64 with AVX2, FMA and F16C.
//!
//! Generated code follows the System V convention on every operating system.
//!
//! | Register | Holds |
//! | --- | --- |
//! | `rdi` | the frame, which is the argument |
//! | `rcx`, `rdx` | the position in the tile, and where its loop ends |
//! | `rax` | scratch |
//! | the other eleven | addresses of buffers |
//! | `ymm0` to `ymm14` | values |
//! | `ymm15` | scratch |
//!
//! Constants lie just before the code, and are addressed from `rip`.

use std::fmt::Write;

use frit_ir::DType;
use iced_x86::Code::{self, *};
use iced_x86::Register::{self, *};
use iced_x86::{Encoder, FastFormatter, IcedError, Instruction, MemoryOperand};

use super::assembler::{Address, Assembled, Assembler, Condition, General, Integer, IntegerOp, Label, Vector, Width};
use crate::program::{Lane, LaneOp, Routine};

const POINTERS: [Register; 11] = [RSI, R8, R9, R10, R11, RBX, RBP, R12, R13, R14, R15];
const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];
const CALLER_SAVED: [Register; 8] = [RDI, RSI, RDX, RCX, R8, R9, R10, R11];
const SCRATCH: Vector = 15;

/// The address that the code is encoded for. Only distances from it matter.
const ORIGIN: u64 = 1 << 24;

type Bytes = [u8; 32];

/// Appends an instruction.
macro_rules! put {
    ($self:ident, $code:expr) => {
        $self.put(Ok(Instruction::with($code)))
    };
    ($self:ident, $code:expr, $a:expr) => {
        $self.put(Instruction::with1($code, $a))
    };
    ($self:ident, $code:expr, $a:expr, $b:expr) => {
        $self.put(Instruction::with2($code, $a, $b))
    };
    ($self:ident, $code:expr, $a:expr, $b:expr, $c:expr) => {
        $self.put(Instruction::with3($code, $a, $b, $c))
    };
    ($self:ident, $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => {
        $self.put(Instruction::with4($code, $a, $b, $c, $d))
    };
}

fn ymm(vector: Vector) -> Register {
    YMM0 + vector as u32
}

fn xmm(vector: Vector) -> Register {
    XMM0 + vector as u32
}

fn general(register: General) -> Register {
    match register {
        General::Frame => RDI,
        General::Element => RCX,
        General::Limit => RDX,
        General::Scratch => RAX,
        General::Pointer(number) => POINTERS[number],
    }
}

fn at(base: Register, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset as i64)
}

fn memory(address: Address, further: i32) -> MemoryOperand {
    let (index, scale) = if address.moves { (RCX, address.dtype.size_in_bytes() as u32) } else { (Register::None, 1) };
    let offset = i64::from(address.offset + further);
    MemoryOperand::with_base_index_scale_displ_size(general(address.base), index, scale, offset, (offset != 0).into())
}

/// A call out of generated code, which lies among the constants.
#[derive(Clone, Copy)]
#[repr(C)]
struct Call {
    routine: Routine,
    /// The result, and then the operands of [`LaneOp::Call`].
    registers: [u8; 5],
}

/// Works on the saved vector registers.
extern "sysv64" fn call_routine(saved: &mut [[u32; 8]; 16], call: &Call) {
    let [_, mask, usual, x, y] = call.registers.map(|register| saved[usize::from(register)]);
    let lane = |lane: usize| match mask[lane] {
        0 => usual[lane],
        _ => call.routine.call([x[lane].into(), y[lane].into()]) as u32,
    };
    saved[usize::from(call.registers[0])] = std::array::from_fn(lane);
}

pub struct Avx2 {
    /// The target of a branch is the number of a label until `finish`.
    instructions: Vec<Instruction>,
    /// The instruction that each label stands before.
    labels: Vec<usize>,
    /// Nearest to the code first.
    constants: Vec<Bytes>,
    /// The code that saves every register around `call_routine`, if anything needs it.
    trampoline: Option<Label>,
    streams: bool,
}

impl Avx2 {
    pub fn new() -> Self {
        let (instructions, labels, constants) = Default::default();
        let mut this = Self { instructions, labels, constants, trampoline: Option::None, streams: false };
        CALLEE_SAVED.into_iter().for_each(|register| put!(this, Push_r64, register));
        this
    }

    fn put(&mut self, instruction: Result<Instruction, IcedError>) {
        self.instructions.push(instruction.expect("the operands suit the instruction"));
    }

    fn jump(&mut self, code: Code, target: Label) {
        self.put(Instruction::with_branch(code, target.0 as u64));
    }

    fn pooled(&mut self, bytes: Bytes) -> MemoryOperand {
        let known = self.constants.iter().position(|constant| *constant == bytes);
        let number = known.unwrap_or_else(|| {
            self.constants.push(bytes);
            self.constants.len() - 1
        });
        at(RIP, ORIGIN as usize - size_of::<Bytes>() * (number + 1))
    }

    /// Puts the low `bytes` of each lane side by side at the start of each half of the scratch register.
    fn pack(&mut self, source: Vector, bytes: usize) {
        let order = self.pooled(std::array::from_fn(|at| (at % 16 / bytes % 4 * 4 + at % bytes) as u8));
        put!(self, VEX_Vpshufb_ymm_ymm_ymmm256, ymm(SCRATCH), ymm(source), order);
    }

    fn multiply_add(&mut self, target: Vector, [x, y, z]: [Vector; 3]) {
        if target == x || target == y {
            let other = if target == x { y } else { x };
            return put!(self, VEX_Vfmadd213ps_ymm_ymm_ymmm256, ymm(target), ymm(other), ymm(z));
        }
        self.copy(target, z);
        put!(self, VEX_Vfmadd231ps_ymm_ymm_ymmm256, ymm(target), ymm(x), ymm(y));
    }

    fn call(&mut self, routine: Routine, target: Vector, operands: &[Vector]) {
        let registers = [target, operands[0], operands[1], operands[2], operands[3]].map(|register| register as u8);
        const { assert!(size_of::<Call>() == size_of::<Routine>() + 5 && align_of::<Call>() == 1) };
        let mut bytes = Bytes::default();
        // SAFETY: a `Call` is a few single bytes with no padding, and is read back only by this process.
        unsafe { bytes.as_mut_ptr().cast::<Call>().write(Call { routine, registers }) };
        let (call, usual, end) = (self.pooled(bytes), self.label(), self.label());
        let trampoline = self.trampoline.unwrap_or_else(|| self.label());
        self.trampoline = Some(trampoline);

        put!(self, VEX_Vtestps_ymm_ymmm256, ymm(operands[0]), ymm(operands[0]));
        self.jump(Je_rel32_64, usual);
        put!(self, Lea_r64_m, RAX, call);
        self.jump(Call_rel32_64, trampoline);
        self.jump(Jmp_rel32_64, end);
        self.bind(usual);
        self.copy(target, operands[1]);
        self.bind(end);
    }

    /// The pushes before this leave the stack aligned to 16 bytes, as the call needs.
    fn write_trampoline(&mut self) {
        let saved = |vector: Vector| at(RSP, size_of::<Bytes>() * vector);
        CALLER_SAVED.into_iter().for_each(|register| put!(self, Push_r64, register));
        put!(self, Sub_rm64_imm32, RSP, 512);
        (0..16).for_each(|vector| put!(self, VEX_Vmovups_ymmm256_ymm, saved(vector), ymm(vector)));
        put!(self, VEX_Vzeroupper);
        put!(self, Mov_r64_rm64, RDI, RSP);
        put!(self, Mov_r64_rm64, RSI, RAX);
        put!(self, Mov_r64_imm64, RAX, call_routine as *const () as u64);
        put!(self, Call_rm64, RAX);
        (0..16).for_each(|vector| put!(self, VEX_Vmovups_ymm_ymmm256, ymm(vector), saved(vector)));
        put!(self, Add_rm64_imm32, RSP, 512);
        CALLER_SAVED.into_iter().rev().for_each(|register| put!(self, Pop_r64, register));
        put!(self, Retnq);
    }

    /// `codes` has the form that takes a register or memory, and the one that takes a number.
    fn put_integer(&mut self, codes: [Code; 2], target: General, operand: Integer) {
        match operand {
            Integer::Register(register) => put!(self, codes[0], general(target), general(register)),
            Integer::Word(word) => put!(self, codes[0], general(target), at(RDI, 8 * word)),
            Integer::Number(number) => put!(self, codes[1], general(target), number),
        }
    }
}

impl Assembler for Avx2 {
    const LANES: usize = 8;
    const VECTORS: usize = SCRATCH;
    const POINTERS: usize = POINTERS.len();

    fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    fn bind(&mut self, label: Label) {
        self.labels[label.0] = self.instructions.len();
    }

    fn branch(&mut self, left: General, condition: Condition, right: Integer, target: Label) {
        self.put_integer([Cmp_r64_rm64, Cmp_rm64_imm32], left, right);
        self.jump(if let Condition::Less = condition { Jl_rel32_64 } else { Jge_rel32_64 }, target);
    }

    fn integer(&mut self, op: IntegerOp, target: General, operand: Integer) {
        let codes = match op {
            IntegerOp::Move => [Mov_r64_rm64, Mov_rm64_imm32],
            IntegerOp::Add => [Add_r64_rm64, Add_rm64_imm32],
            IntegerOp::Sub => [Sub_r64_rm64, Sub_rm64_imm32],
            IntegerOp::And => [And_r64_rm64, And_rm64_imm32],
            IntegerOp::Mul => [Imul_r64_rm64, INVALID],
            IntegerOp::ShiftRight => [INVALID, Shr_rm64_imm8],
        };
        self.put_integer(codes, target, operand);
    }

    fn store_word(&mut self, word: usize, source: General) {
        put!(self, Mov_rm64_r64, at(RDI, 8 * word), general(source));
    }

    fn constant(&mut self, target: Vector, bits: u32) {
        let constant = self.pooled(bytemuck::cast([bits; 8]));
        put!(self, VEX_Vmovups_ymm_ymmm256, ymm(target), constant);
    }

    fn elements(&mut self, target: Vector, width: Width) {
        put!(self, VEX_Vmovd_xmm_rm32, xmm(target), ECX);
        put!(self, VEX_Vpbroadcastd_ymm_xmmm32, ymm(target), xmm(target));
        if width != Width::One {
            let lanes = self.pooled(bytemuck::cast([0u32, 1, 2, 3, 4, 5, 6, 7]));
            put!(self, VEX_Vpaddd_ymm_ymm_ymmm256, ymm(target), ymm(target), lanes);
        }
    }

    fn load(&mut self, target: Vector, address: Address, width: Width) {
        let (broadcast, extend) = match (address.dtype, address.dtype.size_in_bytes()) {
            (DType::I8, _) => (VEX_Vpbroadcastb_ymm_xmmm8, Some(VEX_Vpmovsxbd_ymm_xmmm64)),
            (DType::I16, _) => (VEX_Vpbroadcastw_ymm_xmmm16, Some(VEX_Vpmovsxwd_ymm_xmmm128)),
            (_, 1) => (VEX_Vpbroadcastb_ymm_xmmm8, Some(VEX_Vpmovzxbd_ymm_xmmm64)),
            (_, 2) => (VEX_Vpbroadcastw_ymm_xmmm16, Some(VEX_Vpmovzxwd_ymm_xmmm128)),
            _ => (VEX_Vbroadcastss_ymm_m32, Option::None),
        };
        if width != Width::One {
            return put!(self, extend.unwrap_or(VEX_Vmovups_ymm_ymmm256), ymm(target), memory(address, 0));
        }
        put!(self, broadcast, ymm(target), memory(address, 0));
        if let Some(extend) = extend {
            put!(self, extend, ymm(target), xmm(target));
        }
    }

    fn store(&mut self, address: Address, source: Vector, width: Width) {
        let first = memory(address, 0);
        match (address.dtype.size_in_bytes(), width) {
            (4, Width::One) => put!(self, VEX_Vmovss_m32_xmm, first, xmm(source)),
            (4, Width::Vector) => put!(self, VEX_Vmovups_ymmm256_ymm, first, ymm(source)),
            (4, Width::Streamed) => {
                self.streams = true;
                put!(self, VEX_Vmovntps_m256_ymm, first, ymm(source));
            }
            (1, Width::One) => put!(self, VEX_Vpextrb_r32m8_xmm_imm8, first, xmm(source), 0),
            (1, _) => {
                self.pack(source, 1);
                put!(self, VEX_Vmovd_rm32_xmm, first, xmm(SCRATCH));
                put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(SCRATCH), ymm(SCRATCH), 1);
                put!(self, VEX_Vmovd_rm32_xmm, memory(address, 4), xmm(SCRATCH));
            }
            (2, Width::One) => put!(self, VEX_Vpextrw_r32m16_xmm_imm8, first, xmm(source), 0),
            (2, _) => {
                self.pack(source, 2);
                put!(self, VEX_Vpermq_ymm_ymmm256_imm8, ymm(SCRATCH), ymm(SCRATCH), 0b1000);
                put!(self, VEX_Vmovups_xmmm128_xmm, first, xmm(SCRATCH));
            }
            (_, Width::One) => {
                put!(self, VEX_Vpmovsxdq_ymm_xmmm128, ymm(SCRATCH), xmm(source));
                put!(self, VEX_Vmovq_xmmm64_xmm, first, xmm(SCRATCH));
            }
            _ => {
                for half in 0..2 {
                    put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(SCRATCH), ymm(source), half);
                    put!(self, VEX_Vpmovsxdq_ymm_xmmm128, ymm(SCRATCH), xmm(SCRATCH));
                    put!(self, VEX_Vmovups_ymmm256_ymm, memory(address, 32 * half), ymm(SCRATCH));
                }
            }
        }
    }

    fn prefetch(&mut self, address: Address) {
        put!(self, Prefetcht0_m8, memory(address, 0));
    }

    fn copy(&mut self, target: Vector, source: Vector) {
        if target != source {
            put!(self, VEX_Vmovaps_ymm_ymmm256, ymm(target), ymm(source));
        }
    }

    fn exchange(&mut self, target: Vector, source: Vector, distance: usize) {
        match distance {
            1 => put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, ymm(target), ymm(source), 0b10_11_00_01),
            2 => put!(self, VEX_Vpshufd_ymm_ymmm256_imm8, ymm(target), ymm(source), 0b01_00_11_10),
            _ => put!(self, VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, ymm(target), ymm(source), ymm(source), 1),
        }
    }

    fn apply(&mut self, op: LaneOp, lane: Lane, target: Vector, operands: &[Vector]) {
        let (result, x, y) = (ymm(target), ymm(operands[0]), ymm(operands[operands.len() - 1]));
        let either = |float, integer| if lane.is_float() { float } else { integer };
        let binary = match op {
            LaneOp::Add => either(VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vpaddd_ymm_ymm_ymmm256),
            LaneOp::Sub => either(VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vpsubd_ymm_ymm_ymmm256),
            LaneOp::Mul => either(VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vpmulld_ymm_ymm_ymmm256),
            LaneOp::Min => either(VEX_Vminps_ymm_ymm_ymmm256, VEX_Vpminsd_ymm_ymm_ymmm256),
            LaneOp::Max => either(VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vpmaxsd_ymm_ymm_ymmm256),
            LaneOp::And => either(VEX_Vandps_ymm_ymm_ymmm256, VEX_Vpand_ymm_ymm_ymmm256),
            LaneOp::Or => either(VEX_Vorps_ymm_ymm_ymmm256, VEX_Vpor_ymm_ymm_ymmm256),
            LaneOp::Xor => either(VEX_Vxorps_ymm_ymm_ymmm256, VEX_Vpxor_ymm_ymm_ymmm256),
            LaneOp::Div => VEX_Vdivps_ymm_ymm_ymmm256,
            LaneOp::Eq if !lane.is_float() => VEX_Vpcmpeqd_ymm_ymm_ymmm256,
            LaneOp::Lt if !lane.is_float() => return put!(self, VEX_Vpcmpgtd_ymm_ymm_ymmm256, result, y, x),
            LaneOp::Eq => return put!(self, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, result, x, y, 0),
            LaneOp::Lt => return put!(self, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, result, x, y, 1),
            LaneOp::Le => return put!(self, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, result, x, y, 2),
            LaneOp::Ne => return put!(self, VEX_Vcmpps_ymm_ymm_ymmm256_imm8, result, x, y, 4),
            LaneOp::MulAdd => return self.multiply_add(target, [operands[0], operands[1], operands[2]]),
            LaneOp::Sqrt => return put!(self, VEX_Vsqrtps_ymm_ymmm256, result, x),
            LaneOp::Floor => return put!(self, VEX_Vroundps_ymm_ymmm256_imm8, result, x, 0b1001),
            LaneOp::ShiftLeft(by) => return put!(self, VEX_Vpslld_ymm_ymm_imm8, result, x, i32::from(by)),
            LaneOp::ShiftRight(by) => return put!(self, VEX_Vpsrld_ymm_ymm_imm8, result, x, i32::from(by)),
            LaneOp::ShiftRightSigned(by) => return put!(self, VEX_Vpsrad_ymm_ymm_imm8, result, x, i32::from(by)),
            LaneOp::Select => return put!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, result, y, ymm(operands[1]), x),
            LaneOp::Convert(_) => {
                return put!(self, either(VEX_Vcvttps2dq_ymm_ymmm256, VEX_Vcvtdq2ps_ymm_ymmm256), result, x);
            }
            LaneOp::FromHalf => {
                put!(self, VEX_Vextracti128_xmmm128_ymm_imm8, xmm(SCRATCH), x, 1);
                put!(self, VEX_Vpackusdw_xmm_xmm_xmmm128, xmm(SCRATCH), xmm(operands[0]), xmm(SCRATCH));
                return put!(self, VEX_Vcvtph2ps_ymm_xmmm128, result, xmm(SCRATCH));
            }
            LaneOp::ToHalf => {
                put!(self, VEX_Vcvtps2ph_xmmm128_ymm_imm8, xmm(SCRATCH), x, 0);
                return put!(self, VEX_Vpmovzxwd_ymm_xmmm128, result, xmm(SCRATCH));
            }
            LaneOp::Call(routine) => return self.call(routine, target, operands),
        };
        put!(self, binary, result, x, y);
    }

    fn finish(mut self, with_listing: bool) -> Assembled {
        if self.streams {
            put!(self, Sfence);
        }
        put!(self, VEX_Vzeroupper);
        CALLEE_SAVED.into_iter().rev().for_each(|register| put!(self, Pop_r64, register));
        put!(self, Retnq);
        if let Some(trampoline) = self.trampoline {
            self.bind(trampoline);
            self.write_trampoline();
        }

        // Every branch has a 32-bit distance, so its length is known before its target is.
        let (mut encoder, mut addresses) = (Encoder::new(64), vec![ORIGIN]);
        for (number, instruction) in self.instructions.iter().enumerate() {
            let length = encoder.encode(instruction, addresses[number]).expect("the instruction exists");
            addresses.push(addresses[number] + length as u64);
        }
        let (mut code, mut listing) = (encoder.take_buffer(), String::new());
        for (instruction, span) in self.instructions.iter_mut().zip(addresses.windows(2)) {
            if instruction.op0_kind() == iced_x86::OpKind::NearBranch64 {
                let target = addresses[self.labels[instruction.near_branch64() as usize]];
                instruction.set_near_branch64(target);
                let end = (span[1] - ORIGIN) as usize;
                code[end - 4..end].copy_from_slice(&(target.wrapping_sub(span[1]) as u32).to_le_bytes());
            }
            if with_listing {
                let _ = write!(listing, "  {:X}  ", span[0]);
                FastFormatter::new().format(instruction, &mut listing);
                listing.push('\n');
            }
        }
        let constants = self.constants.iter().rev().flatten().copied();
        Assembled { bytes: constants.chain(code).collect(), entry: size_of_val(&self.constants[..]), listing }
    }
}
