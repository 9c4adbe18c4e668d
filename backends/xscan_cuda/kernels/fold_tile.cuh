// Tiles: each track's part of the box, in shared memory.
//
// The block copies a tile in memory order, so any layout is read and written in whole lines. Each
// thread then finds its run in the tile. The planner describes each track in STAGING.

extern __shared__ __align__(16) u8 tile_memory[];

template <typename T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
  T items[COUNT];

  DEVICE Pack reversed() const {
    Pack result;
#pragma unroll
    for (int item = 0; item < COUNT; ++item) result.items[item] = items[COUNT - 1 - item];
    return result;
  }
};

template <int BYTES> struct BitsOf;
template <> struct BitsOf<1> { using Type = u8; };
template <> struct BitsOf<2> { using Type = u16; };
template <> struct BitsOf<4> { using Type = u32; };
template <> struct BitsOf<8> { using Type = u64; };
template <> struct BitsOf<16> { using Type = uint4; };

template <typename To, typename From>
DEVICE To bit_cast(const From& from) {
  To to = {};
  memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

// Accesses of exactly one instruction. Left to itself, the compiler splits packs of small types.
template <typename T>
DEVICE T load_whole(const T* address) {
  if constexpr (sizeof(T) > 16) return *address;
  else return bit_cast<T>(*reinterpret_cast<const typename BitsOf<sizeof(T)>::Type*>(address));
}

template <typename T>
DEVICE void store_whole(T* address, const T& value) {
  if constexpr (sizeof(T) > 16) {
    *address = value;
  } else {
    using Bits = typename BitsOf<sizeof(T)>::Type;
    *reinterpret_cast<Bits*>(address) = bit_cast<Bits>(value);
  }
}

// Starts a copy from global to shared memory, past the registers where the GPU can.
template <typename T>
DEVICE void fetch(T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
  const u32 target = __cvta_generic_to_shared(shared);
  if constexpr (sizeof(T) == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(global) : "memory");
  else if constexpr (sizeof(T) >= 4)
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(global),
                 "n"(sizeof(T)) : "memory");
  else
#endif
    store_whole(shared, load_whole(global));
}

DEVICE void await_tiles() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

// A tile has `steps` slots for each line: STEPS, or one for the results of a reduction.
template <typename T, int TRACK, int steps = STEPS>
struct Tile {
  static constexpr Staging staging = STAGING[TRACK];
  static constexpr int lanes = staging.lanes;  // 1 if the track is broadcast across the lanes
  static constexpr int slots = THREADS * ITEMS / LANES * lanes / STEPS * steps;

  // Padding after each run spreads the threads over the banks.
  static DEVICE T* at(u32 slot) {
    T* first = reinterpret_cast<T*>(tile_memory + staging.offset);
    return first + slot + slot / (ITEMS * lanes) * staging.padding;
  }

  static DEVICE T* own_item(int item) {
    return at(own_run() * ITEMS * lanes + own_lane() % lanes) + item * lanes;
  }

  template <int COUNT>
  static DEVICE Pack<T, COUNT> read(const Box& box, int first) {
    Pack<T, COUNT> pack;
    if constexpr (staging.offset < 0) {  // A position is its own offset.
      const i64 start = box.origin(TRACK, STEPS) + box.offset(TRACK, own_place());
#pragma unroll
      for (int item = 0; item < COUNT; ++item)
        pack.items[item] = start + box.offset(TRACK, place_of((first + item) * LANES));
    } else if constexpr (lanes == 1) {
      pack = load_whole(reinterpret_cast<const Pack<T, COUNT>*>(own_item(first)));
    } else {
#pragma unroll
      for (int item = 0; item < COUNT; ++item) pack.items[item] = *own_item(first + item);
    }
    return pack;
  }

  template <int COUNT>
  static DEVICE void write(int first, const Pack<T, COUNT>& pack) {
    if constexpr (lanes == 1) {
      store_whole(reinterpret_cast<Pack<T, COUNT>*>(own_item(first)), pack);
    } else {
#pragma unroll
      for (int item = 0; item < COUNT; ++item) *own_item(first + item) = pack.items[item];
    }
  }

  static DEVICE void load(const Box& box, Place extent) {
    if constexpr (staging.offset >= 0)
      copy(box, extent, [](auto* shared, auto* global) {
        if constexpr (staging.stride < 0 && sizeof(*global) > sizeof(T))
          store_whole(shared, load_whole(global).reversed());
        else
          fetch(shared, global);
      });
  }

  static DEVICE void store(const Box& box, Place extent) {
    copy(box, extent, [](auto* shared, auto* global) {
      const auto pack = load_whole(shared);
#if STREAM
      using Bits = typename BitsOf<sizeof(pack)>::Type;
      __stcs(reinterpret_cast<Bits*>(global), bit_cast<Bits>(staging.stride < 0 ? pack.reversed() : pack));
#else
      store_whole(global, staging.stride < 0 ? pack.reversed() : pack);
#endif
    });
  }

 private:
  template <typename Move>
  static DEVICE void copy(const Box& box, Place extent, Move move) {
    if ((lanes > 1 ? extent.inner : extent.step) % staging.width == 0)
      copy_packs<staging.width, 64>(box, extent, move);
    else
      copy_packs<1, 1>(box, extent, move);  // The edge of the array cuts through a pack.
  }

  // Calls `move(shared, global)` on this thread's share of the packs within `extent`.
  template <int WIDTH, int UNROLL, typename Move>
  static DEVICE void copy_packs(const Box& box, Place extent, Move move) {
    using Packed = Pack<T, WIDTH>;
    const u32 own = threadIdx.x * WIDTH;
    if (own >= slots) return;
    const Place start = place_of<steps, lanes>(own);
    T* global = reinterpret_cast<T*>(box.args.buffers[TRACK]) + box.origin(TRACK, steps) +
                offset(box, start) - (staging.stride < 0 ? WIDTH - 1 : 0);
    T* shared = at(own);
#pragma unroll UNROLL
    for (int slot = 0; slot < slots; slot += THREADS * WIDTH) {
      const Place place = place_of<steps, lanes>(slot);
      if (place < extent - start)
        move(reinterpret_cast<Packed*>(shared + (at(slot) - at(0))),
             reinterpret_cast<Packed*>(global + offset(box, place)));
    }
  }

  // As `Box::offset`, but a stride of 1 or -1 along the tile's fastest side becomes an immediate.
  static DEVICE i64 offset(const Box& box, Place place) {
    if (staging.stride == 0) return box.offset(TRACK, place);
    int& fastest = lanes > 1 ? place.inner : place.step;
    const int known = fastest * staging.stride;
    fastest = 0;
    return box.offset(TRACK, place) + known;
  }
};

DEVICE void load_inputs(const Box& box) {
  const Place extent = box.extent(box.args.readable);
#define LOAD(n, T) Tile<T, n>::load(box, extent);
  EACH_INPUT(LOAD)
#undef LOAD
  await_tiles();
}

// A thread reads and writes its run GROUP items at a time.
DEVICE void read_group(const Box& box, int first, Inputs (&group)[GROUP]) {
#define READ(n, T)                                                  \
  const auto pack##n = Tile<T, n>::template read<GROUP>(box, first); \
  _Pragma("unroll") for (int item = 0; item < GROUP; ++item) group[item].m##n = pack##n.items[item];
  EACH_INPUT(READ)
#undef READ
}

// Calls `visit(item, its lifted state)` for each item of this thread's run, in order, and
// `flush(first item)` after each group.
template <typename Visit, typename Flush>
DEVICE void walk_run(const Box& box, Visit visit, Flush flush) {
#pragma unroll
  for (int first = 0; first < ITEMS; first += GROUP) {
    Inputs group[GROUP];
    read_group(box, first, group);
#pragma unroll
    for (int item = 0; item < GROUP; ++item)
      visit(first + item, lift(group[item], box.args.parameters));
    flush(first);
  }
}
