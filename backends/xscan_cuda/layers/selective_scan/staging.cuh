// Moves tiles between arrays of any type and layout and planes of `Real`s in shared memory.
//
// An array's `Layout` says whether time is its fast axis (BY_TIME), and whether it is made of whole
// and aligned QUADS along that axis.
#pragma once
#include "layers/selective_scan/tile.cuh"

constexpr int QUAD = 4;
typedef Reals<QUAD> Quad;

// A row for each token. A gap after every four spreads those that arrive BY_TIME over the banks.
template <int COLUMNS> struct alignas(16) Plane {
  static constexpr int GAP = WARP * QUAD / TOKENS;
  Real numbers[TOKENS * COLUMNS + WARP];

  DEVICE Real* operator[](u32 t) { return numbers + t * COLUMNS + t / QUAD * GAP; }
};

typedef Plane<CHANNELS> ChannelPlane;
typedef Plane<STATES> StatePlane;

DEVICE Band& band_of(ChannelPlane& plane, int t) {
  return reals_at<WIDTH>(&plane[t][band_start()]);
}

DEVICE Split split_of(StatePlane& plane, int t) {
  return reals_at<DEPTH>(&plane[t][split_start()]);
}

// Shares a tile among the threads, in runs of RUN neighbours along its lines.
template <int COLUMNS, int RUN, bool BY_TIME = false> struct Runs {
  static constexpr int LINES = BY_TIME ? COLUMNS : TOKENS, LENGTH = TOKENS * COLUMNS / LINES;
  static constexpr int PER_LINE = LENGTH / RUN, SPACING = THREADS / PER_LINE;
  static constexpr int ROUNDS = (LINES + SPACING - 1) / SPACING;
  static_assert(THREADS % PER_LINE == 0);

  DEVICE static int line(int round) { return threadIdx.x / PER_LINE + round * SPACING; }
  DEVICE static int start() { return threadIdx.x % PER_LINE * RUN; }
  DEVICE static int token(int round) { return BY_TIME ? start() : line(round); }
  DEVICE static int column(int round) { return BY_TIME ? line(round) : start(); }
  DEVICE static bool in_tile(int round) { return SPACING <= LINES || line(round) < LINES; }
};

// Where a thread's runs of an array lie, as it goes through a span's tiles in the DIRECTION
// that the host defines. A last axis OF_STATES has the group before it.
template <class T, class Layout, class Share> struct Cursor {
  const Array<T>& array;
  u8* first;
  int columns;

  DEVICE Cursor(const Work& work, const Array<T>& array)
      : array(array), columns(Layout::OF_STATES ? STATE_SIZE : work.channels) {
    const i64 t = work.tokens.begin + (DIRECTION < 0 ? (work.tiles - 1) * TOKENS : 0);
    first = (u8*)array.at(work.tokens.batch, t, Layout::OF_STATES ? work.group : work.channel) +
            Share::token(0) * token_bytes() + Share::column(0) * column_bytes();
  }

  DEVICE i64 token_bytes() const {
    return sizeof(T) * (Layout::QUADS && Layout::BY_TIME ? 1 : array.stride[1]);
  }

  DEVICE i64 column_bytes() const {
    constexpr int AXIS = Layout::OF_STATES ? 3 : 2;
    return sizeof(T) * (Layout::QUADS && !Layout::BY_TIME ? 1 : array.stride[AXIS]);
  }

  DEVICE T* at(int round) const {
    const i64 line_bytes = Layout::BY_TIME ? column_bytes() : token_bytes();
    return (T*)(first + round * Share::SPACING * line_bytes);
  }

  DEVICE void next_tile() { first += DIRECTION * TOKENS * token_bytes(); }

  DEVICE bool exists(int round, int count) const {
    return Share::token(round) < count && Share::column(round) < columns;
  }
};

// Neighbouring elements as plain words, which the compiler leaves alone until they are used.
template <class T, int COUNT> struct Run {
  typedef If<sizeof(T) * COUNT == 2, u16, u32> Word;
  typedef Vector<Word, sizeof(T) * COUNT / sizeof(Word)> Words;
  Words words;

  DEVICE Real operator[](int i) const {
    if constexpr (sizeof(T) != 2) return cast<Real>(reinterpret_cast<const T*>(&words)[i]);
    else if (SAME<T, bfloat16> && i % 2) return __uint_as_float(words.item[i / 2] & 0xffff0000);
    else return cast<Real>(T{u16(words.item[i / 2] >> i % 2 * 16)});
  }
};

// Reads tiles into registers, and later puts them in a plane. What does not exist is zero.
template <class T, class Layout> struct Stream {
  static constexpr int COLUMNS = Layout::OF_STATES ? STATES : CHANNELS;
  static constexpr int EVEN = TOKENS * COLUMNS / THREADS;
  static constexpr int RUN = !Layout::QUADS || EVEN < 2 ? 1 : EVEN < QUAD ? 2 : QUAD;
  typedef Runs<COLUMNS, RUN, Layout::BY_TIME> Share;
  typedef Run<T, RUN> Held;

  Cursor<T, Layout, Share> cursor;
  Held runs[Share::ROUNDS];

  DEVICE Stream(const Work& work, const Array<T>& array) : cursor(work, array) {}

  DEVICE void fetch(int count) {
    unrolled<Share::ROUNDS>([&](int round) {
      runs[round] = {};
      if (cursor.exists(round, count)) runs[round] = *reinterpret_cast<Held*>(cursor.at(round));
    });
    cursor.next_tile();
  }

  // `function(element, token, column)` gives a value for the first plane, and a slope for a second.
  template <class Function, class... Slopes>
  DEVICE void put_sloped(Function function, Plane<COLUMNS>& plane, Slopes&... slope_plane) const {
    Reals<RUN> values[Share::ROUNDS], slopes[Share::ROUNDS];
    unrolled<Share::ROUNDS>([&](int round) {
      if (!Share::in_tile(round)) return;
      unrolled<RUN>([&](int i) {
        const int column = Share::column(round) + (Layout::BY_TIME ? 0 : i);
        const Sloped found = function(runs[round][i], Share::token(round), column);
        values[round][i] = found.value, slopes[round][i] = found.slope;
      });
    });
    scatter(plane, values), (scatter(slope_plane, slopes), ...);
  }

  DEVICE void put(Plane<COLUMNS>& plane) const {
    put_sloped([](Real value, int, int) { return Sloped{value}; }, plane);
  }

  DEVICE static void scatter(Plane<COLUMNS>& plane, const Reals<RUN>* values) {
    unrolled<Share::ROUNDS>([&](int round) {
      if (!Share::in_tile(round)) return;
      const int t = Share::token(round), column = Share::column(round);
      if constexpr (!Layout::BY_TIME) reals_at<RUN>(&plane[t][column]) = values[round];
      else unrolled<RUN>([&](int i) { plane[t][i * COLUMNS + column] = values[round][i]; });
    });
  }
};

template <class Layout> struct Stream<absent, Layout> {
  DEVICE Stream(const Work&, const Array<absent>&) {}
  DEVICE void fetch(int) {}
  DEVICE void put(ChannelPlane&) const {}
  template <class... Any> DEVICE void put_sloped(const Any&...) const {}
};

#define STREAM(name) Stream<Types::name, Layouts::name>

// Each token's results are made by quads of channels.
typedef Runs<CHANNELS, QUAD> Outputs;

DEVICE Quad quad_of(Real* row) { return reals_at<QUAD>(row + Outputs::start()); }

// Sums over the states, in a part for each split.
struct alignas(16) Parts {
  Real rows[TOKENS][SPLITS][CHANNELS];

  DEVICE Band& own(int t) { return reals_at<WIDTH>(&rows[t][split_index()][band_start()]); }

  DEVICE Quad total(int t) {
    Quad sum = quad_of(rows[t][0]);
#pragma unroll 7
    for (int split = 1; split < SPLITS; ++split) {
      const Quad part = quad_of(rows[t][split]);
      unrolled<QUAD>([&](int i) { sum[i] += part[i]; });
    }
    return sum;
  }
};

// Writes the `Outputs` of a result that is shaped like x.
template <class T, class Layout> struct Sink : Cursor<T, Layout, Outputs> {
  using Cursor<T, Layout, Outputs>::Cursor;

  DEVICE void write(int round, int count, const Quad& quad) const {
    if constexpr (GIVEN<T>) {
      if (!this->exists(round, count)) return;
      T* first = this->at(round);
      if constexpr (Layout::QUADS) store(first, quad);
      else unrolled<QUAD>([&](int i) {
        if (Outputs::start() + i < this->columns)
          first[i * this->array.stride[2]] = cast<T>(quad[i]);
      });
    }
  }

  DEVICE static void store(T* first, const Quad& q) {
    if constexpr (sizeof(T) == 2 && __CUDA_ARCH__ >= 800)
      *reinterpret_cast<uint2*>(first) = {pack<T>(q[0], q[1]), pack<T>(q[2], q[3])};
    else vector_at<QUAD>(first) = {cast<T>(q[0]), cast<T>(q[1]), cast<T>(q[2]), cast<T>(q[3])};
  }
};

#define SINK(name) Sink<Types::name, Layouts::name>

// The block's dynamic shared memory, whose size the host has worked out.
template <class Shared> DEVICE Shared& shared_memory() {
  static_assert(sizeof(Shared) <= Policy::SHARED_BYTES);
  extern __shared__ __align__(16) u8 bytes[];
  return *reinterpret_cast<Shared*>(bytes);
}
