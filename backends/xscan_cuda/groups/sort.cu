// One pass of a stable radix sort of labels, from the lowest digit: `count_digits`, an exclusive
// scan of the counts, and `place_digits`. Each label takes a payload with it.
#include "fold/memory.cuh"
#include "groups/entries.cuh"

constexpr int THREADS = Policy::THREADS, ITEMS = Policy::ITEMS, DIGITS = 1 << Policy::BITS;
constexpr int WARPS = THREADS / WARP, TILE = THREADS * ITEMS;
static_assert(DIGITS <= THREADS, "each digit has a thread");

struct Arguments {
  Entry* labels;
  Key *values, *keys, *payloads, *sorted_keys, *sorted_payloads;
  Key* counts;  // for each digit, for each tile
  u8* scratch;
  u64 parameters;
  Extent extent;
  i64 value_start, value_stride, shift;
};

DEVICE i64 tile_start() { return i64(blockIdx.x) * TILE; }

DEVICE u32 tile_size(const Arguments& args) {
  return min(args.extent.length - tile_start(), i64(TILE));
}

// Each warp has a stretch of the tile, and takes it WARP elements at a time.
DEVICE u32 slot_of(int item) {
  return (threadIdx.x / WARP * ITEMS + item) * WARP + threadIdx.x % WARP;
}

// Past the end, an item is the largest key, and so stays last in its tile.
template <typename T, typename Convert>
DEVICE void read(const Arguments& args, const T* array, i64 stride, Key (&items)[ITEMS],
                 Convert convert) {
  const T* address = array + (tile_start() + slot_of(0)) * stride;
  const u32 size = tile_size(args);
  T values[ITEMS];
#pragma unroll
  for (int item = 0; item < ITEMS; ++item, address += WARP * stride)
    values[item] = load_global(address, slot_of(item) < size);
#pragma unroll
  for (int item = 0; item < ITEMS; ++item)
    items[item] = slot_of(item) < size ? convert(values[item]) : ~Key(0);
}

DEVICE u32 digit_of(const Arguments& args, Key key) { return key >> u32(args.shift) & DIGITS - 1; }

DEVICE Key same(Key key) { return key; }

// An element that is in no group has the key `groups`.
DEVICE void read_keys(const Arguments& args, Key (&keys)[ITEMS]) {
  const u64 groups = args.extent.groups;
  const auto key_of = [&](Entry label) { return Key(min(u64(i64(label)), groups)); };
  if (args.shift) read(args, args.keys, 1, keys, same);
  else read(args, args.labels, args.extent.stride, keys, key_of);
}

DEVICE void read_payloads(const Arguments& args, Key (&payloads)[ITEMS]) {
  if (args.shift) {
    read(args, args.payloads, 1, payloads, same);
  } else if constexpr (Policy::CARRIES) {
    read(args, args.values + args.value_start, args.value_stride, payloads, same);
  } else {
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) payloads[item] = tile_start() + slot_of(item);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) count_digits(Arguments args) {
  __shared__ u32 counts[THREADS];
  Key keys[ITEMS];
  read_keys(args, keys);
  counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll
  for (int item = 0; item < ITEMS; ++item)
    if (slot_of(item) < tile_size(args)) atomicAdd(&counts[digit_of(args, keys[item])], 1);
  __syncthreads();
  if (threadIdx.x < DIGITS)
    args.counts[i64(threadIdx.x) * gridDim.x + blockIdx.x] = counts[threadIdx.x];
}

// Returns how many elements of this warp's stretch, before this one, have its digit.
DEVICE u32 rank_of(u32 digit, u32 (&counts)[DIGITS]) {
  u32 alike = ALL_LANES;
#pragma unroll
  for (int bit = 0; bit < Policy::BITS; ++bit) {
    const u32 set = __ballot_sync(ALL_LANES, digit >> bit & 1);
    alike &= digit >> bit & 1 ? set : ~set;
  }
  const u32 earlier = counts[digit], below = __popc(alike & ((1u << threadIdx.x % WARP) - 1));
  __syncwarp();
  if (!below) counts[digit] = earlier + __popc(alike);
  __syncwarp();
  return earlier + below;
}

// An exclusive sum over the block.
DEVICE u32 sum_before(u32 own) {
  __shared__ u32 totals[WARPS];
  u32 sum = own;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    const u32 earlier = __shfl_up_sync(ALL_LANES, sum, distance);
    if (threadIdx.x % WARP >= distance) sum += earlier;
  }
  if (threadIdx.x % WARP == WARP - 1) totals[threadIdx.x / WARP] = sum;
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / WARP; ++warp) sum += totals[warp];
  return sum - own;
}

// Sorts the tile in shared memory first, so that each digit's elements are written side by side.
extern "C" __global__ void __launch_bounds__(THREADS, 3) place_digits(Arguments args) {
  __shared__ u32 counts[WARPS][DIGITS];
  __shared__ Key tile_keys[TILE], tile_payloads[TILE], destinations[DIGITS];
  const u32 warp = threadIdx.x / WARP, digit = threadIdx.x;
  Key keys[ITEMS], payloads[ITEMS];
  u32 ranks[ITEMS];
  read_keys(args, keys);
  read_payloads(args, payloads);
  const Key destination = digit < DIGITS ? args.counts[i64(digit) * gridDim.x + blockIdx.x] : 0;
  for (int at = threadIdx.x % WARP; at < DIGITS; at += WARP) counts[warp][at] = 0;
  __syncwarp();
#pragma unroll
  for (int item = 0; item < ITEMS; ++item)
    ranks[item] = rank_of(digit_of(args, keys[item]), counts[warp]);
  __syncthreads();

  u32 total = 0;
  if (digit < DIGITS)
    for (int other = 0; other < WARPS; ++other) total += counts[other][digit];
  u32 slot = sum_before(total);
  if (digit < DIGITS) {
    destinations[digit] = destination - slot;
    for (int other = 0; other < WARPS; ++other) {
      const u32 count = counts[other][digit];
      counts[other][digit] = slot, slot += count;
    }
  }
  __syncthreads();

#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    slot = counts[warp][digit_of(args, keys[item])] + ranks[item];
    tile_keys[slot] = keys[item], tile_payloads[slot] = payloads[item];
  }
  __syncthreads();
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    slot = item * THREADS + threadIdx.x;
    if (slot >= tile_size(args)) break;
    const Key key = tile_keys[slot], to = destinations[digit_of(args, key)] + slot;
    args.sorted_keys[to] = key, args.sorted_payloads[to] = tile_payloads[slot];
  }
}
