// Finishes a head that has a decay for each channel. Each warp works alone.
//
// The fade between two tokens no longer factors out of a product, so it is split at a *pivot*, and
// q and k are multiplied by their own parts. The chunk is halved again and again, and each pair of
// tokens is taken at the halving that parts it, with the last token of the earlier half as its
// pivot. Each part is then a real decay, which cannot overflow however strong it is.
//
// Where the decays are *mild*, the halving stops early. One pivot then serves for pairs on the same
// side of it too, for which one part undoes some of the other.
#pragma once
#include "layers/delta_rule/backward/channels.cuh"

// A slice of q and k, times their parts of the fades.
struct Faded : KeySlice {
  Pair fade[4];  // without the gain
};

// Which halves of each of a thread's pairs of a block of scores are wanted.
struct Masks {
  u32 word[4] = {~0u, ~0u, ~0u, ~0u};

  // The pairs of tokens that are parted by halves of up to eight.
  static DEVICE Masks parted_by(int size) {
    Masks masks;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int apart = block_row(0) ^ block_column(0) ^ (i == 1 || i == 2 ? 8 : 0);
      masks.word[i] = ((apart & -size) == size ? 0xffff : 0) |
                      (((apart ^ 1) & -size) == size ? 0xffff0000 : 0);
    }
    return masks;
  }

  DEVICE Halves apply(Halves block) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) block.word[0][i] &= word[i];
    return block;
  }
};

struct ByChannel {
  Panel& panel;
  ScoreStage& scores;
  const SharedMatrix cumsums;  // in the end, the changes
  const KeySlices slices{panel};
  const Blocks<false, true> by_reader{scores.P.tile()};
  const Blocks<true, true> by_writer{scores.P.tile<true>()};
  Accumulator change;

  // The running sum at one token, in the channel of pair `i`.
  DEVICE float& cumsum_at(int i, int t) const { return cumsums.channels[8 * (i % 2)].tokens[t]; }

  // Leaves all that starts at S after each channel's last token.
  DEVICE void take_state(const StateTerms& terms) {
    const Weights weights(scores);
    const float last[2] = {cumsum_at(0, TILE - 1), cumsum_at(1, TILE - 1)};
    float entering[2];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      entering[i] = terms.through[i] * scores.decay * fade_of(last[i]);
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      const KeySlice keys = slices[k];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Pair cumsum = cumsums.get(k, i);
        const Pair from_start = fade_of(cumsum), to_end = fade_of(both(last[i % 2]) - cumsum);
        const Pair dq = weights.dq.at(k, i) * terms.dq.get(k, i) * from_start;
        const Pair reader = weights.reader.at(k, i) * terms.reader.get(k, i) * from_start;
        const Pair writer = weights.writer.at(k, i) * terms.writer.get(k, i) * to_end;
        const Pair ending = keys.q(i) * dq + keys.k(i) * reader;
        entering[i % 2] += total(ending);
        change.set(k, i, keys.k(i) * writer - ending);
        panel.add(scores, keys, k, i, weights.diagonal.at(k, i), dq, reader + writer);
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float sum = sum_over_lanes<4>(entering[i]);
      if (lane_id() % 4 == 0) cumsum_at(i, TILE) = sum;
    }
    settle();
  }

  // Keeps the compiler from putting off the additions, for which it would spill their terms.
  DEVICE void settle() { await_products(change, panel.dq); }

  static DEVICE u32 times(u32 halves, Pair fade) {
    if constexpr (!GAINS) return fma_bfloat16(halves, pack<Half>(fade.first, fade.second), 0);
    const Pair product = fade * unpack<Half>(halves);
    return pack_saturated<Half>(product.first, product.second);
  }

  // Slice `k`, with `part(i, cumsum)` for the parts of each pair.
  template <class Part> DEVICE Faded faded(int k, Part part) const {
    Faded slice = {slices[k]};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Pair fade = part(i, cumsums.get(k, i));
      slice.queries.word[0][i] = times(slice.queries.word[0][i], fade);
      slice.keys.word[0][i] = times(slice.keys.word[0][i], fade);
      slice.fade[i] = scores.ungained(1) * fade;
    }
    return slice;
  }

  // Slice `k` as READERS, which fade from the pivot, or as writers, which fade up to it.
  template <bool READERS, bool MILD = false> DEVICE Faded faded(int k, int pivot) const {
    return faded(k, [&](int i, Pair cumsum) {
      const Pair gap = (READERS ? 1 : -1) * (cumsum - both(cumsum_at(i, pivot)));
      return MILD ? fast_exp2(gap) : fade_of(gap);
    });
  }

  // Takes slice `k` as the readers of `count` slices from `first` on.
  DEVICE void read(int k, const Faded& own, int first, int count, const Faded* writers,
                   const Masks& masks = {}) {
    Block dq = {}, reader = {};
#pragma unroll
    for (int j = 0; j < count; ++j) {
      dq = product(writers[j].keys, masks.apply(by_reader.at(k, first + j)), dq);
      reader = product(writers[j].keys, masks.apply(by_reader.at(k, first + j, 1)), reader);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      panel.dq.set(k, i, panel.dq.get(k, i) + own.fade[i] * dq.get(i));
      panel.dk.set(k, i, panel.dk.get(k, i) + own.fade[i] * reader.get(i));
      change.set(k, i, change.get(k, i) - own.q(i) * dq.get(i) - own.k(i) * reader.get(i));
    }
  }

  // Takes slice `k` as the writers for `count` slices from `first` on.
  DEVICE void write(int k, const Faded& own, int first, int count, const Faded* readers,
                    const Masks& masks = {}) {
    Block writer = {};
#pragma unroll
    for (int j = 0; j < count; ++j) {
      writer = product(readers[j].queries, masks.apply(by_writer.at(k, first + j)), writer);
      writer = product(readers[j].keys, masks.apply(by_writer.at(k, first + j, 1)), writer);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      panel.dk.set(k, i, panel.dk.get(k, i) + own.fade[i] * writer.get(i));
      change.set(k, i, change.get(k, i) + own.k(i) * writer.get(i));
    }
  }

  // The pairs between two halves of COUNT slices each, which start at slice `first`.
  template <int COUNT> DEVICE void pair_halves(int first) {
    const int middle = first + COUNT, pivot = 16 * middle - 1;
    Faded earlier[COUNT], later[COUNT];
#pragma unroll
    for (int j = 0; j < COUNT; ++j)
      earlier[j] = faded<false>(first + j, pivot), later[j] = faded<true>(middle + j, pivot);
#pragma unroll
    for (int j = 0; j < COUNT; ++j) {
      read(middle + j, later[j], first, COUNT, earlier);
      write(first + j, earlier[j], middle, COUNT, later);
    }
    settle();
  }

  // The pairs between halves of up to eight tokens. A slice holds both readers and writers.
  DEVICE void pair_short_halves(int size) {
    const Masks masks = Masks::parted_by(size);
    const int columns[2] = {block_column(0), block_column(2)};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      const Faded own = faded(k, [&](int i, Pair cumsum) {
        const float sign = (columns[i / 2] | 1) & size ? 1 : -1;
        const int first_pivot = (columns[i / 2] & -2 * size) + size - 1;
        const float pivot = (&cumsum_at(i, first_pivot))[16 * k];
        return fade_of(sign * cumsum - both(sign * pivot));
      });
      read(k, own, k, 1, &own, masks);
      write(k, own, k, 1, &own, masks);
    }
  }

  // All the pairs within COUNT slices from `first` on, whose decays are mild.
  template <int COUNT> DEVICE void pair_mildly(int first) {
    const int pivot = 16 * first + 8 * COUNT - 1;
    Faded writers[COUNT], readers[COUNT];
#pragma unroll
    for (int j = 0; j < COUNT; ++j) writers[j] = faded<false, true>(first + j, pivot);
#pragma unroll
    for (int j = COUNT - 1; j >= 0; --j) {
      readers[j] = faded<true, true>(first + j, pivot);
      read(first + j, readers[j], first, j + 1, writers);
      // There is no room to keep the fades of the earlier slices, so they are found again.
      const Faded own = j == COUNT - 1 ? writers[j] : faded<false, true>(first + j, pivot);
      write(first + j, own, first + j, COUNT - j, readers + j);
      settle();
    }
  }

  // `mild` is what `find_cumsums` returned.
  DEVICE void finish(const StateTerms& terms, int head, int mild) {
    take_state(terms);
    if (mild == TILE / 2) {
      pair_mildly<SLICES>(0);
    } else {
      pair_halves<2>(0);
      pair_halves<1>(0);
      pair_halves<1>(2);
      if (mild) {
#pragma unroll
        for (int k = 0; k < SLICES; ++k) pair_mildly<1>(k);
      } else {
#pragma unroll 1
        for (int size = 8; size > 0; size /= 2) pair_short_halves(size);
      }
    }
    __syncwarp();
    each_pair([&](int k, int i) { cumsums.set(k, i, change.get(k, i)); });
    __syncwarp();
    ChannelRun{panel, head}.write_dlog_decay(scores);
    __syncwarp();
  }
};
