// A state in registers. Its columns are independent, so a block takes a slab of them.
//
// A thread holds ROWS rows of COLUMNS neighbouring columns. LANES lanes of a warp share those
// columns, and take turns at runs of four rows. Rows and columns that do not exist are zero.
#pragma once
#include "include/warp.cuh"
#include "layers/delta_rule/layer.cuh"

constexpr int ROWS = Policy::ROWS, COLUMNS = Policy::COLUMNS, LANES = Policy::LANES;
constexpr int LANE_STRIDE = WARP / LANES, RUN = 4;
constexpr int ALL_ROWS = LANES * ROWS, SLAB = Policy::THREADS / LANES * COLUMNS;
constexpr int SLABS = VALUE_SIZE ? (VALUE_SIZE + SLAB - 1) / SLAB : 1;

typedef Vector<Real, COLUMNS> Columns;

// Which of the lanes that share its columns a thread is.
DEVICE int row_lane() { return lane_id() / LANE_STRIDE; }

DEVICE int row_of(int r) { return (r / RUN * LANES + row_lane()) * RUN + r % RUN; }

DEVICE int column_in_slab() {
  return (threadIdx.x / WARP * LANE_STRIDE + threadIdx.x % LANE_STRIDE) * COLUMNS;
}

// What a block works on.
struct Slab {
  i64 number, head, group, first_column;

  DEVICE Slab(const Layer& layer, i64 block) : number(block) {
    first_column = take(number, SLABS) * SLAB;
    group = head = take(number, layer.heads);
    take(group, layer.heads_per_group);
  }

  DEVICE i64 column() const { return first_column + column_in_slab(); }
  DEVICE bool has(int c) const { return VALUE_SIZE == SLABS * SLAB || column() + c < VALUE_SIZE; }
};

// A thread's rows of something that has a number for each row.
struct Rows {
  Real item[ROWS];

  DEVICE explicit Rows(const Real* all) {
#pragma unroll
    for (int r = 0; r < ROWS; r += RUN) {
      const Vector<Real, RUN> run = vector_at<RUN>(const_cast<Real*>(all) + row_of(r));
#pragma unroll
      for (int i = 0; i < RUN; ++i) item[r + i] = run.item[i];
    }
  }
};

struct State {
  Real item[ROWS][COLUMNS] = {};

  template <class Visit> DEVICE static void for_each(Visit visit) {
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) visit(r, c);
  }

  // Visits each of the thread's rows that exists, with its address.
  template <class T, class Visit>
  DEVICE static void for_each_row(const Array<T>& states, i64 slot, Slab slab, Visit visit) {
    if (!GIVEN<T> || !slab.has(0)) return;
    T* const first = states.at(slot, slab.head, row_of(0), slab.column());
    const i64 stride = DENSE_STATES ? VALUE_SIZE : states.stride[2];
#pragma unroll
    for (int r = 0; r < ROWS; ++r)
      if (KEY_SIZE == ALL_ROWS || row_of(r) < KEY_SIZE)
        visit(r, first + (r / RUN * LANES * RUN + r % RUN) * stride);
  }

  template <class T> DEVICE void load(const Array<T>& states, i64 slot, Slab slab) {
    for_each_row(states, slot, slab, [&](int r, T* row) {
      Vector<T, COLUMNS> found = {};
      if constexpr (DENSE_STATES) found = vector_at<COLUMNS>(row);
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c) {
        if (!DENSE_STATES && slab.has(c)) found.item[c] = row[c * states.stride[3]];
        item[r][c] = cast<Real>(found.item[c]);
      }
    });
  }

  template <class T> DEVICE void store(const Array<T>& states, i64 slot, Slab slab) const {
    if constexpr (GIVEN<T>)
      for_each_row(states, slot, slab, [&](int r, T* row) {
        Vector<T, COLUMNS> made;
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
          made.item[c] = cast<T>(item[r][c]);
          if (!DENSE_STATES && slab.has(c)) row[c * states.stride[3]] = made.item[c];
        }
        if constexpr (DENSE_STATES) vector_at<COLUMNS>(row) = made;
      });
  }

  // Takes a factor for each row, or one for all.
  template <int COUNT> DEVICE void decay(const Real (&factors)[COUNT]) {
    if constexpr (BY_CHANNEL) {
      const Rows own(factors);
      for_each([&](int r, int c) { item[r][c] *= own.item[r]; });
    } else if constexpr (GIVEN<Types::log_decay>) {
      const Real factor = factors[0];
      for_each([&](int r, int c) { item[r][c] *= factor; });
    }
  }

  DEVICE void add_outer(const Rows& left, Columns right) {
    for_each([&](int r, int c) { item[r][c] = fma(left.item[r], right.item[c], item[r][c]); });
  }

  // This thread's part of `left @ state`.
  DEVICE Columns partial_product(const Rows& left) const {
    Columns sums = {};
    for_each([&](int r, int c) { sums.item[c] = fma(left.item[r], item[r][c], sums.item[c]); });
    return sums;
  }

  DEVICE Columns product(const Rows& left) const {
    Columns sums = partial_product(left);
#pragma unroll
    for (int distance = LANE_STRIDE; distance < WARP; distance *= 2)
#pragma unroll
      for (Real& sum : sums.item) sum += exchange(sum, distance);
    return sums;
  }
};
