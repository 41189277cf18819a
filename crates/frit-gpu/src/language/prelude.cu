// What makes the bodies of WGSL functions into C++.
#define let const auto
#define var auto
#define workgroupBarrier __syncthreads
#define subgroupShuffleXor(value, distance) __shfl_xor_sync(~0u, value, distance)

namespace frit {
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

template <class Element, int LENGTH> struct array {
    Element elements[LENGTH];
    Element& operator[](int at) { return elements[at]; }
    const Element& operator[](int at) const { return elements[at]; }
};

template <class To, class From> __forceinline__ To bitcast(From value) {
    union { From from; To to; } both = {value};
    return both.to;
}
template <class A, class B> __forceinline__ auto select(A no, B yes, bool condition) { return condition ? yes : no; }
template <class A, class B> __forceinline__ auto min(A x, B y) { return x < y ? x : y; }
template <class A, class B> __forceinline__ auto max(A x, B y) { return x > y ? x : y; }

template <int BYTES> __forceinline__ auto fetch(const void* address) {
    array<u32, (BYTES + 3) / 4> words;
    if constexpr (BYTES == 1) words[0] = *(const u8*)address;
    else if constexpr (BYTES == 2) words[0] = *(const u16*)address;
    else if constexpr (BYTES == 4) words[0] = *(const u32*)address;
    else if constexpr (BYTES == 8) {
        let pair = *(const uint2*)address;
        words = {pair.x, pair.y};
    } else for (var at = 0; at < BYTES / 4; at += 4) {
        let quad = ((const uint4*)address)[at / 4];
        words[at] = quad.x, words[at + 1] = quad.y, words[at + 2] = quad.z, words[at + 3] = quad.w;
    }
    return words;
}

template <int BYTES> __forceinline__ void put(void* address, array<u32, (BYTES + 3) / 4> words) {
    if constexpr (BYTES == 1) *(u8*)address = words[0];
    else if constexpr (BYTES == 2) *(u16*)address = words[0];
    else if constexpr (BYTES == 4) *(u32*)address = words[0];
    else if constexpr (BYTES == 8) *(uint2*)address = {words[0], words[1]};
    else for (var at = 0; at < BYTES / 4; at += 4) {
        ((uint4*)address)[at / 4] = {words[at], words[at + 1], words[at + 2], words[at + 3]};
    }
}

