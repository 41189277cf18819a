//! Loads that extend small elements to fill their lanes.

use frit_ir::DType;
use iced_x86::Code::{self, *};
use iced_x86::Instruction;

use super::{X86, memory, xmm, ymm};
use crate::jit::assembler::{Address, Vector, Width};

impl<const BYTES: usize> X86<BYTES> {
    /// Of a whole register.
    pub(super) const LOAD: Code = Self::pick(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512);

    /// The instruction that fills half a register with elements of `dtype`, and the one that fills all of it.
    #[rustfmt::skip]
    fn loads(dtype: DType) -> [Code; 2] {
        match (dtype, dtype.size_in_bytes()) {
            (DType::I8, _) => Self::pick([VEX_Vpmovsxbd_xmm_xmmm32, VEX_Vpmovsxbd_ymm_xmmm64],
                                         [EVEX_Vpmovsxbd_ymm_k1z_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128]),
            (DType::I16, _) => Self::pick([VEX_Vpmovsxwd_xmm_xmmm64, VEX_Vpmovsxwd_ymm_xmmm128],
                                          [EVEX_Vpmovsxwd_ymm_k1z_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256]),
            (_, 1) => Self::pick([VEX_Vpmovzxbd_xmm_xmmm32, VEX_Vpmovzxbd_ymm_xmmm64],
                                 [EVEX_Vpmovzxbd_ymm_k1z_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128]),
            (_, 2) => Self::pick([VEX_Vpmovzxwd_xmm_xmmm64, VEX_Vpmovzxwd_ymm_xmmm128],
                                 [EVEX_Vpmovzxwd_ymm_k1z_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256]),
            (_, 4) => [Self::pick(VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_ymm_k1z_ymmm256), Self::LOAD],
            // A mask has a bit for each element that the instruction knows of.
            _ => [INVALID, Self::pick(Self::LOAD, EVEX_Vmovupd_zmm_k1z_zmmm512)],
        }
    }

    pub(super) fn load_elements(&mut self, target: Vector, address: Address, width: Width) {
        let (size, source) = (address.dtype.size_in_bytes(), memory(address, 0));
        let ([half, whole], result) = (Self::loads(address.dtype), Self::whole(target));
        let broadcast = match size {
            1 => Self::pick(VEX_Vpbroadcastb_ymm_xmmm8, EVEX_Vpbroadcastb_zmm_k1z_xmmm8),
            2 => Self::pick(VEX_Vpbroadcastw_ymm_xmmm16, EVEX_Vpbroadcastw_zmm_k1z_xmmm16),
            4 => Self::pick(VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
            _ => Self::pick(VEX_Vbroadcastsd_ymm_m64, EVEX_Vbroadcastsd_zmm_k1z_xmmm64),
        };
        match width {
            Width::One | Width::Repeated => put!(self, broadcast, result, source),
            Width::Packed => put!(self, Self::LOAD, result, source),
            Width::Halves => {
                put!(self, Self::pick(VEX_Vcvtph2ps_ymm_xmmm128, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae), result, source);
            }
            Width::Lanes(lanes) | Width::Masked(lanes) if lanes * size.max(4) < BYTES => {
                put!(self, half, Self::half(target), source);
            }
            _ => put!(self, whole, result, source),
        }
        match width {
            Width::One if size == 2 && Self::IS_AVX512 => put!(self, whole, result, ymm(target)),
            Width::One if size < 4 => put!(self, whole, result, xmm(target)),
            Width::Masked(_) => self.restrict_to_part().set_zeroing_masking(true),
            _ => {}
        }
    }
}
