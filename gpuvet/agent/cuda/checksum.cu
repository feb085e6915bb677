// Two sums that verify an output in one reading. digest.py and gemm/checksum.py define them, and have their twins.

const u64 NOT_WHOLE = (1ull << 62) + 1, BLOCK_FACTOR = 0x2545f4914f6cdd1d;
const u32 WORD_FACTOR = 0x2545f491, FOURS_A_THREAD = 8, BLOCK_WORDS = 4 * FOURS_A_THREAD * THREADS;
#define EACH_FOUR _Pragma("unroll") for (u32 i = 0; i < FOURS_A_THREAD; i++)

template <typename T> struct __align__(16) Four { T at[4]; };

// The end of a new output is still in the L2 cache.
INLINE u32 last_first() { return gridDim.x - 1 - blockIdx.x; }

INLINE void add_for_block(u64 sum, u64* slot) {
    __shared__ u64 of_warps[THREADS / 32];
    for (int apart = 16; apart; apart /= 2) sum += __shfl_xor_sync(0xffffffff, sum, apart);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int warp = 1; warp < THREADS / 32; warp++) sum += of_warps[warp];
        atomicAdd(slot, sum);
    }
}

INLINE u64 weighted(int word, u32 place) {
    int mixed = (place + 1) * WORD_FACTOR;
    return (long long)word * (mixed ^ mixed >> 15 | 1);
}

KERNEL digest(const int* words, u64 count, u64* slot) {
    u64 first = (u64)last_first() * BLOCK_WORDS, sum = 0;
    if (first + BLOCK_WORDS <= count && (u64)words % sizeof(Four<int>) == 0) {
        Four<int> values[FOURS_A_THREAD];
        EACH_FOUR values[i] = ((const Four<int>*)(words + first))[i * THREADS + threadIdx.x];
        __syncthreads();  // Keeps the compiler from spreading the loads among the sums.
        EACH_FOUR for (int j = 0; j < 4; j++) sum += weighted(values[i].at[j], 4 * (i * THREADS + threadIdx.x) + j);
    } else {
        for (u32 place = threadIdx.x; place < BLOCK_WORDS && first + place < count; place += THREADS)
            sum += weighted(words[first + place], place);
    }
    long long mixed = (last_first() + 1) * BLOCK_FACTOR;
    add_for_block(sum * (mixed ^ mixed >> 29 | 1), slot);
}

INLINE u64 whole(int value, int) { return (long long)value; }
INLINE u64 whole(float value, int exponent) {
    int nearest = __float2int_rn(value * __uint_as_float((127 - exponent) << 23));
    return nearest * __uint_as_float((127 + exponent) << 23) == value ? (long long)nearest : NOT_WHOLE;
}
INLINE u64 whole(double value, int exponent) {
    long long nearest = __double2ll_rn(value * __hiloint2double((1023 - exponent) << 20, 0));
    return nearest * __hiloint2double((1023 + exponent) << 20, 0) == value ? nearest : NOT_WHOLE;
}

// A thread takes four columns of a few rows. Weights and exponents are those of the rows, and of the columns.
template <typename T>
INLINE void add_up(const Four<T>* output, u32 rows, u32 fours, const u64* r, const u64* s, const int* p, const int* q, u64* slot) {
    u32 across = (fours + THREADS - 1) / THREADS, block = last_first();
    u32 four = block % across * THREADS + threadIdx.x, first = block / across * FOURS_A_THREAD;
    Four<T> values[FOURS_A_THREAD] = {};
    __shared__ u64 weights[FOURS_A_THREAD];
    __shared__ int of_rows[FOURS_A_THREAD];
    EACH_FOUR if (four < fours && first + i < rows) values[i] = output[(u64)(first + i) * fours + four];
    if (threadIdx.x < FOURS_A_THREAD) {
        u32 row = first + threadIdx.x < rows ? first + threadIdx.x : first;
        weights[threadIdx.x] = r[row], of_rows[threadIdx.x] = p[row];
    }
    four = four < fours ? four : 0;
    Four<int> of_columns = ((const Four<int>*)q)[four];
    __syncthreads();  // This also keeps the compiler from spreading the loads among the sums.
    u64 columns[4] = {}, sum = 0;
    EACH_FOUR for (int j = 0; j < 4; j++) columns[j] += weights[i] * whole(values[i].at[j], of_rows[i] + of_columns.at[j]);
    for (int j = 0; j < 4; j++) sum += columns[j] * s[4 * four + j];
    add_for_block(sum, slot);
}

#define CHECKSUM(name, T) \
    KERNEL name(const Four<T>* output, u64 rows, u64 fours, const u64* r, const u64* s, const int* p, const int* q, u64* slot) { \
        add_up(output, rows, fours, r, s, p, q, slot); \
    }
CHECKSUM(checksum_int32, int)
CHECKSUM(checksum_float32, float)
CHECKSUM(checksum_float64, double)

// The host learns of a wrong sum many products later, so the first wrong output is set aside here.
KERNEL keep_if_wrong(const u32* output, u32* kept, u64 words, const u64* slot, u64 right, u64* kept_number, u64 number) {
    if (*slot == right || (*kept_number && *kept_number != number)) return;
    for (u64 word = blockIdx.x * blockDim.x + threadIdx.x; word < words; word += gridDim.x * blockDim.x) kept[word] = output[word];
    *kept_number = number;
}
