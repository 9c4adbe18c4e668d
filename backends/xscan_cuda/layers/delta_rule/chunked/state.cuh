// One unit's transposed state, in the registers of a warpgroup, and where it comes from and goes.
#pragma once
#include "layers/delta_rule/chunked/work.cuh"

struct State {
  const Work& work;
  const int number;
  Accumulator panels[PANELS];

  DEVICE int unit() const { return work.mine.first_unit + number; }
  DEVICE int first_row() const { return unit() * TILE + pair_row(0); }

  // Calls `visit(value, row, column)` for each number of the state, which it may change. The row
  // and the column are constants, counted from this thread's first.
  template <class Visit> DEVICE void each_number(Visit visit) {
#pragma unroll
    for (int j = 0; j < PANELS * 32; ++j)
      visit(panels[j / 32].value[j / 4 % 8][j % 4], j / 2 % 2 * 8, j / 4 * 8 + j % 2);
  }

  DEVICE bool exists(int row, int column) const {
    return (UNITS * TILE == VALUE_SIZE || first_row() + row < VALUE_SIZE) &&
           (COLUMNS == KEY_SIZE || pair_column(0, 0) + column < KEY_SIZE);
  }

  DEVICE float* in_summary(int span) const {
    float* const gain = work.parameters.summary(span, work.mine.head).gain[0];
    return gain + first_row() * COLUMNS + pair_column(0, 0);
  }

  template <class T> DEVICE void load(const Array<T>& states, Run run) {
    const T* const first = states.at(run.sequence, work.mine.head, pair_column(0, 0), first_row());
    each_number([&](float& value, int row, int column) {
      const bool given = GIVEN<T> && run.opens && exists(row, column);
      value = given ? cast<float>(first[column * states.stride[2] + row * states.stride[3]]) : 0;
    });
  }

  template <class T> DEVICE void store(const Array<T>& states, Run run) {
    if constexpr (GIVEN<T>) {
      T* const first = states.at(run.sequence, work.mine.head, pair_column(0, 0), first_row());
      each_number([&](float value, int row, int column) {
        if (exists(row, column)) first[column * VALUE_SIZE + row] = cast<T>(value);
      });
    }
  }

  DEVICE void open(Run run) {
    if constexpr (REVERSE) load(work.layer.dresult, run);
    else load(work.layer.state, run);
    if constexpr (SUMMARY) {
      const int diagonal = first_row() - UNITS_PER_HEAD * TILE - pair_column(0, 0);
      each_number([&](float& value, int row, int column) {
        if (column - row == diagonal && first_row() >= UNITS_PER_HEAD * TILE) value = 1;
      });
    } else if (!run.opens) {
      const float* const first = in_summary(work.mine.span * work.parameters.pieces - DIRECTION);
      each_number([&](float& value, int row, int column) {
        value = first[row * COLUMNS + column];
      });
    }
  }

  DEVICE void close(Run run) {
    if constexpr (SUMMARY) {
      float* const first = in_summary(work.mine.span);
      each_number([&](float value, int row, int column) { first[row * COLUMNS + column] = value; });
    } else if (run.closes) {
      if constexpr (REVERSE) store(work.layer.dstate, run);
      else store(work.layer.result, run);
    }
  }
};
