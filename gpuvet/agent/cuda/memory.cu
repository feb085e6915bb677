// One pass over memory that checks the last pattern and writes the next, so that each byte moves once in each direction.

enum Kind { NOTHING, ADDRESS, WALKING_BIT, RANDOM, SOLID };
const int PAIRS_A_THREAD = 4;
// Past this, counting a ruined memory's errors would take minutes.
const u64 MOST_COUNTED = 1 << 20;

struct __align__(16) Pair { u64 first, second; };
struct Account { u64 blocks, wrong, word, bits; };
// A thread's pairs lie a block's width apart, so that a warp's lie together.
struct Share { Pair pairs[PAIRS_A_THREAD]; };
#define EACH_PAIR _Pragma("unroll") for (int i = 0; i < PAIRS_A_THREAD; i++)

INLINE u64 scrambled(u64 word, u64 turn) {
    u64 x = (word + 1) * 0x9e3779b97f4a7c15 + turn;
    x = (x ^ x >> 32) * 0x2545f4914f6cdd1d;
    return x ^ x >> 29;
}

template <Kind kind> INLINE u64 value_of(u64 word, u64 turn) {
    return kind == ADDRESS ? word * 8 : kind == WALKING_BIT ? 1ull << (word + turn) % 64 : scrambled(kind == RANDOM ? word : 0, turn);
}

// A pattern is its kind, then a bit that asks for the complement, and above those its turn.
template <Kind kind> INLINE Share share_of(u64 pattern, u64 word) {
    u64 turn = pattern >> 4, flip = -(pattern >> 3 & 1);
    Share share;
    EACH_PAIR share.pairs[i] = {value_of<kind>(word + 2 * i * THREADS, turn) ^ flip, value_of<kind>(word + 2 * i * THREADS + 1, turn) ^ flip};
    return share;
}

// One choice for all of a thread's words, because the integer units must keep up with the memory.
INLINE Share expected(u64 pattern, u64 word) {
    switch (pattern & 7) {
        case ADDRESS: return share_of<ADDRESS>(pattern, word);
        case WALKING_BIT: return share_of<WALKING_BIT>(pattern, word);
        case RANDOM: return share_of<RANDOM>(pattern, word);
        default: return share_of<SOLID>(pattern, word);
    }
}

INLINE void enter(u64 bits, u64 word, Account* account) {
    if (bits && *(volatile u64*)&account->wrong < MOST_COUNTED && atomicAdd(&account->wrong, 1ull) == 0) {
        account->word = word;
        account->bits = bits;
    }
}

KERNEL check_and_write(Pair* pairs, u64 count, u64 first_word, u64 last, u64 next, u64 downward, Account* account) {
    u32 start = (downward ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * THREADS * PAIRS_A_THREAD + threadIdx.x;
    int remaining = count - start;
    u64 word = first_word + 2 * (u64)start;
    Pair* own = pairs + start;
    Share seen = {};
    EACH_PAIR if (last != NOTHING && i * THREADS < remaining) seen.pairs[i] = own[i * THREADS];
    if (last != NOTHING) {
        Share right = expected(last, word);
        EACH_PAIR {
            Pair bits = {seen.pairs[i].first ^ right.pairs[i].first, seen.pairs[i].second ^ right.pairs[i].second};
            if ((bits.first | bits.second) && i * THREADS < remaining) {
                enter(bits.first, word + 2 * i * THREADS, account);
                enter(bits.second, word + 2 * i * THREADS + 1, account);
            }
        }
    }
    // Only now: a write to a line whose reading is still under way costs 40% of the speed.
    if (next != NOTHING) {
        Share written = expected(next, word);
        EACH_PAIR if (i * THREADS < remaining) own[i * THREADS] = written.pairs[i];
    }
    if (threadIdx.x == 0) atomicAdd(&account->blocks, 1ull);
}
