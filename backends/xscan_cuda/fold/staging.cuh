// Each operand's part of the tile, in shared memory. The block copies it in memory order, so any
// layout is read and written in whole cache lines, and each thread then finds its run in it.
// ACCESS holds staging.py's `Staging`.
#pragma once
#include "fold/operands.cuh"
#include "fold/tiling.cuh"

constexpr int CACHE_LINE = 128;

extern __shared__ __align__(16) u8 tile_memory[];

// A kernel that holds two tiles at once keeps the second BASE bytes further on.
template <int OPERAND, typename T, int NUMBERS, int BASE = 0>
struct SharedTile {
  using Element = Pack<T, NUMBERS>;
  static constexpr auto staging = ACCESS[OPERAND];
  static constexpr int lanes = staging.lanes;  // 1 if the operand is broadcast across the lanes
  static constexpr int steps = staging.steps;  // 1 if it has one element for each line
  static constexpr int slots = THREADS * ITEMS / LANES * lanes / STEPS * steps;

  static DEVICE Element* at(u32 slot) { return reinterpret_cast<Element*>(numbers_at(slot)); }

  static DEVICE Element* own_item(int item) {
    const u32 run = own_run() * ITEMS, lane = own_lane() % lanes;
    if constexpr (steps < STEPS) return at((run + item) / STEPS * lanes + lane);
    else return at(run * lanes + lane) + item * lanes;
  }

  template <int COUNT>
  static DEVICE Pack<Element, COUNT> read(const Tile& tile, int first) {
    Pack<Element, COUNT> pack;
    if constexpr (staging.offset < 0) {  // A position is its own offset.
      const i64 start = tile.origin(OPERAND, STEPS) + tile.offset(OPERAND, own_coord());
#pragma unroll
      for (int item = 0; item < COUNT; ++item)
        pack.items[item] = {start + tile.offset(OPERAND, coord_of((first + item) * LANES))};
    } else if constexpr (SKEWED) {
      const u32 skew = u64(address(tile, own_coord())) % 16;
      const u32* words = reinterpret_cast<const u32*>(own_item(first)) + skew / 4;
      Pack<u32, sizeof(pack) / 4> moved;
#pragma unroll
      for (int word = 0; word < sizeof(pack) / 4; ++word)
        moved.items[word] = __funnelshift_r(words[word], words[word + 1], 8 * skew);
      pack = bit_cast<decltype(pack)>(moved);
    } else if constexpr (lanes == 1 && steps == STEPS) {
      pack = *reinterpret_cast<const Pack<Element, COUNT>*>(own_item(first));
    } else {
#pragma unroll
      for (int item = 0; item < COUNT; ++item) pack.items[item] = *own_item(first + item);
    }
    return pack;
  }

  template <int COUNT>
  static DEVICE void write(int first, const Pack<Element, COUNT>& pack) {
    if constexpr (lanes == 1) {
      *reinterpret_cast<Pack<Element, COUNT>*>(own_item(first)) = pack;
    } else {
#pragma unroll
      for (int item = 0; item < COUNT; ++item) *own_item(first + item) = pack.items[item];
    }
  }

  static DEVICE void load(const Tile& tile) {
    if constexpr (SKEWED) {
      load_skewed(tile, readable(tile));
    } else if constexpr (staging.offset >= 0) {
      const Coord extent = readable(tile);
      if (packs_fit(extent)) load_packs<staging.width, 64>(tile, extent);
      else load_packs<WITHIN, COPIES_ASYNC<Pack<T, WITHIN>> ? 1 : 16>(tile, extent);
    }
  }

  static DEVICE void store(const Tile& tile, Coord extent) {
    if (packs_fit(extent)) store_packs<staging.width, 64>(tile, extent);
    else store_packs<WITHIN, 1>(tile, extent);
  }

  // Asks for an element of each cache line.
  static DEVICE void prefetch(const Tile& tile) {
    if constexpr (staging.offset >= 0 && staging.direction != 0 && !staging.reused) {
      constexpr int width = NUMBERS * power_below(CACHE_LINE / sizeof(Element));
      for_packs<width, 64>(tile, readable(tile), [](T*, int, T* global, bool inside) {
        if (inside) prefetch_to_l2(global);
      });
    }
  }

 private:
  // The widest pack that stays within an element.
  static constexpr int WITHIN = common_divisor(staging.width, NUMBERS);

  // Narrow elements off alignment are copied as the aligned 16 bytes around them. Each run then
  // starts a few bytes late, and ends in its padding.
  static constexpr bool SKEWED = staging.skewed && COPIES_ASYNC<u32>;

  static DEVICE const u8* address(const Tile& tile, Coord coord) {
    const i64 numbers = tile.origin(OPERAND, steps) + offset(tile, coord);
    return tile.args.buffers[OPERAND] + numbers * sizeof(T);
  }

  static DEVICE void load_skewed(const Tile& tile, Coord extent) {
    constexpr int PARTS = ITEMS * sizeof(T) / 16 + 1;
#pragma unroll
    for (int round = 0; round < PARTS; ++round) {
      const u32 part = round * THREADS + threadIdx.x, slot = part / PARTS * ITEMS;
      const Coord run = coord_of<steps, lanes>(slot);
      const u8* start = address(tile, run);
      const int within = part % PARTS * 16, from = within - int(u64(start) % 16);
      const int bytes = run < extent ? (extent.step - run.step) * int(sizeof(T)) - from : 0;
      copy_some_async(__cvta_generic_to_shared(at(slot)) + within, start + from, bytes);
    }
  }

  // The threads that copy. Those of one lane number a power of two, so that coordinates add up.
  static constexpr int COPIERS = lanes > 1 ? THREADS : power_below(THREADS);

  // Padding after each run spreads the threads over the banks.
  static DEVICE constexpr u32 padded(u32 slot) {
    return slot * NUMBERS + slot / (ITEMS * lanes) * staging.padding;
  }

  // The slot that is copied after `done` others.
  static DEVICE constexpr u32 nth(u32 done) {
    if (!staging.crosswise) return done;
    return (done / lanes % OUTER * steps + done / lanes / OUTER) * lanes + done % lanes;
  }

  static DEVICE T* numbers_at(u32 slot) {
    return reinterpret_cast<T*>(tile_memory + BASE + staging.offset) + padded(slot);
  }

  static DEVICE Coord readable(const Tile& tile) {
    return tile.extent(tile.args.readable - (staging.shift > 0));
  }

  // Whether the edge of the array falls between packs.
  static DEVICE bool packs_fit(Coord extent) {
    const int edge = staging.flat ? extent.step * lanes : lanes > 1 ? extent.inner : extent.step;
    return edge % (staging.width / WITHIN) == 0;
  }

  // A pack of several elements that run backwards in memory.
  template <int WIDTH>
  static constexpr bool MIRRORED = staging.direction < 0 && WIDTH > NUMBERS;

  // The pack that holds a number and those that follow it in the tile.
  template <int WIDTH>
  static DEVICE Pack<T, WIDTH>* pack_at(T* global) {
    return reinterpret_cast<Pack<T, WIDTH>*>(MIRRORED<WIDTH> ? global - (WIDTH - 1) : global);
  }

  template <int WIDTH, int UNROLL>
  static DEVICE void load_packs(const Tile& tile, Coord extent) {
    for_packs<WIDTH, UNROLL>(tile, extent, [&](T* shared, int further, T* global, bool inside) {
      if constexpr (COPIES_ASYNC<Pack<T, WIDTH>> && !MIRRORED<WIDTH>) {
        const u32 target = __cvta_generic_to_shared(shared);
        copy_async<staging.reused>(target + further * sizeof(T), pack_at<WIDTH>(global), inside);
      } else {
        const auto pack = load_global(pack_at<WIDTH>(global), inside);
        *reinterpret_cast<Pack<T, WIDTH>*>(shared + further) =
            MIRRORED<WIDTH> ? pack.reversed() : pack;
      }
    });
  }

  template <int WIDTH, int UNROLL>
  static DEVICE void store_packs(const Tile& tile, Coord extent) {
    for_packs<WIDTH, UNROLL>(tile, extent, [&](T* shared, int further, T* global, bool inside) {
      const auto pack = *reinterpret_cast<const Pack<T, WIDTH>*>(shared + further);
      store_global(pack_at<WIDTH>(global), MIRRORED<WIDTH> ? pack.reversed() : pack, inside);
    });
  }

  // Calls `visit(shared, numbers further on from there, global, whether it is within extent)` for
  // this thread's share of the packs of WIDTH numbers. UNIT slots are a whole number of packs,
  // PARTS of them: 3 x 3 floats are 4 slots in 9 packs, and single floats 4 slots in one.
  template <int WIDTH, int UNROLL, typename Visit>
  static DEVICE void for_packs(const Tile& tile, Coord extent, Visit visit) {
    if constexpr (staging.flat) return for_flat_packs<WIDTH, UNROLL>(tile, extent, visit);
    constexpr int UNIT = WIDTH / common_divisor(WIDTH, NUMBERS), PARTS = UNIT * NUMBERS / WIDTH;
    if (COPIERS < THREADS && threadIdx.x >= COPIERS) return;
#pragma unroll UNROLL
    for (int part = 0; part < PARTS; ++part) {
      const u32 pack = part * COPIERS + threadIdx.x;
      if (slots < COPIERS * UNIT && pack / PARTS * UNIT >= slots) return;
      const u32 first = nth(pack / PARTS * UNIT), within = pack % PARTS * WIDTH;
      const Coord start = coord_of<steps, lanes>(first);
      u8* global = tile.args.buffers[OPERAND];
      global += (tile.origin(OPERAND, steps) + offset(tile, start) + within) * sizeof(T);
#pragma unroll UNROLL
      for (int done = 0; done < slots; done += COPIERS * UNIT) {
        const Coord coord = coord_of<steps, lanes>(nth(done));
        visit(numbers_at(first) + within, padded(nth(done)), reinterpret_cast<T*>(global),
              is_inside(tile, extent, start, coord));
        // Successive packs are one of very few distances apart, so stepping beats multiplying.
        const Coord next = coord_of<steps, lanes>(nth(done + COPIERS * UNIT));
        global += offset(tile, next - coord) * sizeof(T);
      }
    }
  }

  // Likewise for a tile whose slots follow each other in memory, so that a pack may span two rows.
  template <int WIDTH, int UNROLL, typename Visit>
  static DEVICE void for_flat_packs(const Tile& tile, Coord extent, Visit visit) {
    T* global = reinterpret_cast<T*>(tile.args.buffers[OPERAND]) + tile.origin(OPERAND, steps);
    const u32 own = threadIdx.x * WIDTH, filled = extent.step * lanes;
#pragma unroll UNROLL
    for (int slot = 0; slot < slots; slot += THREADS * WIDTH)
      if (WIDTH <= ITEMS || own + slot < slots)
        visit(numbers_at(own + slot), 0, global + own + slot, own + slot < filled);
  }

  static DEVICE bool is_inside(const Tile& tile, Coord extent, Coord start, Coord further) {
    Coord room = extent - start;
    if (tile.whole) room.step = STEPS;
    const bool too_early = staging.moves
                               ? start.step + further.step < int(max(-tile.first_step(), i64(0)))
                               : staging.shift < 0 && !tile.along && !start.step && !further.step;
    return (further < room) & (tile.whole | !too_early);
  }

  // As `Tile::offset`, but a known stride along the tile's fastest side becomes an immediate.
  static DEVICE i64 offset(const Tile& tile, Coord coord) {
    if (staging.direction == 0) return tile.offset(OPERAND, coord);
    int& fastest = lanes > 1 ? coord.inner : coord.step;
    const int known = fastest * staging.direction * NUMBERS;
    fastest = 0;
    return tile.offset(OPERAND, coord) + known;
  }
};

// Starts to fill the input tiles. Blocks that wait, for each other or for their arithmetic, load in
// bursts; asking the cache for a tile further on keeps memory busy in between.
template <int BASE = 0>
DEVICE void request_inputs(const Tile& tile) {
#define LOAD(n, member, T, NUMBERS) SharedTile<n, T, NUMBERS, BASE>::load(tile);
  EACH_INPUT_OPERAND(LOAD)
#undef LOAD
  const u32 lookahead = Policy::LOOKAHEAD ? tile.args.lookahead : 0;
  if (lookahead && tile.number + lookahead < gridDim.x) {
    const Tile later(tile.args, tile.number + lookahead);
#define PREFETCH(n, member, T, NUMBERS) SharedTile<n, T, NUMBERS>::prefetch(later);
    EACH_INPUT_OPERAND(PREFETCH)
#undef PREFETCH
  }
}

DEVICE void await_inputs() {
  await_copies();
  __syncthreads();
}

// Calls `visit(item, its inputs, their lifted state)` for each item of this thread's run, in order.
// The items are read GROUP at a time, and `flush(first item)` follows each group.
template <int BASE = 0, int UNROLL = ITEMS, typename Visit, typename Flush>
DEVICE void walk_run(const Tile& tile, Visit visit, Flush flush) {
#pragma unroll UNROLL
  for (int first = 0; first < ITEMS; first += GROUP) {
    Inputs group[GROUP];
#define READ(n, member, T, NUMBERS)                                                        \
  const auto pack##n = SharedTile<n, T, NUMBERS, BASE>::template read<GROUP>(tile, first); \
  _Pragma("unroll") for (int item = 0; item < GROUP; ++item)                               \
    scatter(group[item].member, pack##n.items[item]);
    EACH_INPUT_OPERAND(READ)
#undef READ
#pragma unroll
    for (int item = 0; item < GROUP; ++item)
      visit(first + item, group[item], lift(group[item], tile.args.parameters));
    flush(first);
  }
}

DEVICE void write_result(int item, const Outputs& outputs) {
#define WRITE(n, member, T, NUMBERS) \
  *SharedTile<n, T, NUMBERS>::own_item(item) = gather<NUMBERS>(outputs.member);
  EACH_OUTPUT_OPERAND(WRITE)
#undef WRITE
}

DEVICE void write_group(int first, const Outputs (&group)[GROUP]) {
  asm volatile("" ::: "memory");  // These may overwrite inputs that were read as another type.
#define WRITE(n, member, T, NUMBERS)                           \
  Pack<Pack<T, NUMBERS>, GROUP> pack##n;                       \
  _Pragma("unroll") for (int item = 0; item < GROUP; ++item)   \
    pack##n.items[item] = gather<NUMBERS>(group[item].member); \
  SharedTile<n, T, NUMBERS>::write(first, pack##n);
  EACH_OUTPUT_OPERAND(WRITE)
#undef WRITE
}

// Writes the outputs, once every thread has left its own in shared memory.
DEVICE void store_outputs(const Tile& tile, Coord extent) {
  __syncthreads();
#define STORE(n, member, T, NUMBERS) SharedTile<n, T, NUMBERS>::store(tile, extent);
  EACH_OUTPUT_OPERAND(STORE)
#undef STORE
}
