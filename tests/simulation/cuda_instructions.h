// What gpuvet/agent/cuda/instructions.cuh and CUDA's built-ins give a kernel, on the host. Each thread is a fibre.
#include <cmath>
#include <cstdint>
#include <cstring>

typedef unsigned int u32;
typedef unsigned long long u64;
const int THREADS = 256;

#define KERNEL extern "C" void
#define INLINE inline
#define DYNAMIC_SHARED(name) static u32 name[1 << 16]
#define CAPABILITY 90
#define __shared__ static
#define __align__(bytes) alignas(bytes)

struct Place { u32 x; };
static Place threadIdx, blockIdx, blockDim, gridDim;
u32 this_sm();
void __syncthreads();

template <typename To, typename From> To as(From from) { return __builtin_bit_cast(To, from); }

// Every thread of the block makes the same calls, so a block's barrier serves for a warp's.
template <typename T> struct Exchange {
    static inline T of_block[256];
    const T* of_warp = of_block + threadIdx.x / 32 * 32;
    Exchange(T own) { of_block[threadIdx.x] = own; __syncthreads(); }
    ~Exchange() { __syncthreads(); }
};
template <typename T> T __shfl_sync(u32, T own, u32 lane) { return Exchange<T>(own).of_warp[lane]; }
template <typename T> T __shfl_xor_sync(u32, T own, u32 mask) { return __shfl_sync(0, own, threadIdx.x % 32 ^ mask); }
inline u32 __ballot_sync(u32, u32 vote) {
    Exchange<u32> all(vote);
    u32 ballot = 0;
    for (int lane = 0; lane < 32; lane++) ballot |= !!all.of_warp[lane] << lane;
    return ballot;
}

template <typename T, typename V> T atomicExch(T* at, V value) { T old = *at; *at = value; return old; }
template <typename T> T atomicAdd(T* at, T value) { return atomicExch(at, *at + value); }
template <typename T> T atomicXor(T* at, T value) { return atomicExch(at, *at ^ value); }

#define __float_as_uint as<u32, float>
#define __uint_as_float as<float, u32>
#define __double2loint(x) (int)as<u64>(x)
#define __double2hiint(x) (int)(as<u64>(x) >> 32)
inline double __hiloint2double(u32 high, u32 low) { return as<double>((u64)high << 32 | low); }
#define __umulhi(a, b) (u32)((u64)(a) * (b) >> 32)
#define __funnelshift_l(low, high, by) (u32)(((u64)(high) << 32 | (low)) << (by) % 32 >> 32)
#define __popc __builtin_popcount
#define __clz(x) __builtin_clz((x) | 1)
#define __brev __builtin_bswap32
#define __fadd_rn(a, b) ((a) + (b))
#define __fmul_rn(a, b) ((a) * (b))
#define __dadd_rn __fadd_rn
#define __dmul_rn __fmul_rn
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __fsqrt_rn sqrtf
#define __frcp_rn(x) (1 / (x))
#define rsqrtf(x) (1 / sqrtf(x))
#define __log2f log2f
#define __expf expf
#define __sinf sinf
#define __cosf cosf
#define __float2int_rn(x) (int)lrintf(x)
#define __double2ll_rn llrint
#define __uint2float_rn (float)
#define __double2float_rn (float)

inline u32 float_to_half(u32 a) { return as<uint16_t>((_Float16)as<float>(a)); }
inline u32 half_to_float(u32 a) { return as<u32>((float)as<_Float16>((uint16_t)a)); }
#define ON_HALVES(name, sign) \
    inline u32 name(u32 a, u32 b) { \
        auto one = [](u32 a, u32 b) { \
            return float_to_half(as<u32>(as<float>(half_to_float(a)) sign as<float>(half_to_float(b)))); \
        }; \
        return one(a, b) | one(a >> 16, b >> 16) << 16; \
    }
ON_HALVES(add_halves, +)
ON_HALVES(multiply_halves, *)
// Only votes depend on these, so any function of their arguments will do.
inline u32 fuse_halves(u32 a, u32 b, u32 c = 0) { return a * b + c; }
#define fuse_bfloats fuse_halves
#define dot_bytes fuse_halves
#define floats_to_bfloats fuse_halves

// The layout of the PTX manual's "Matrix fragments for mma".
template <typename Sum, int width, typename Decode> void mma(u32* d, const u32* a, const u32* b, Decode decode) {
    struct Held { u32 a[4], b[2]; };
    Exchange<Held> all({{a[0], a[1], a[2], a[3]}, {b[0], b[1]}});
    for (u32 lane = threadIdx.x % 32, i = 0; i < 4; i++) {
        double sum = as<Sum>(d[i]);
        for (u32 column = lane % 4 * 2 + i % 2, part = 0; part < 8; part++)
            for (int shift = 0; shift < 32; shift += width)
                sum += decode(all.of_warp[lane / 4 * 4 + part % 4].a[i / 2 + part / 4 * 2] >> shift)
                    * decode(all.of_warp[column * 4 + part % 4].b[part / 4] >> shift);
        d[i] = as<u32>((Sum)sum);
    }
}
#define MMA(name, Sum, width, value) \
    inline void name(u32* d, const u32* a, const u32* b) { mma<Sum, width>(d, a, b, [](u32 x) { return (double)(value); }); }
MMA(mma_fp16, float, 16, as<float>((x & 0x8000) << 16 | (x & 0x7fff) << 13) * 0x1p112f)
MMA(mma_bf16, float, 16, as<float>(x << 16))
MMA(mma_tf32, float, 32, as<float>(x & ~0x1fff))
MMA(mma_fp8, float, 8, as<float>((x & 0x80) << 24 | (x & 0x7f) << 20) * 0x1p120f)
MMA(mma_int8, int, 8, (int8_t)x)

inline void mma_fp64(double* d, double a, double b) {
    struct Held { double a, b; };
    Exchange<Held> all({a, b});
    for (u32 lane = threadIdx.x % 32, i = 0; i < 2; i++)
        for (u32 k = 0; k < 4; k++) d[i] += all.of_warp[lane / 4 * 4 + k].a * all.of_warp[(lane % 4 * 2 + i) * 4 + k].b;
}
