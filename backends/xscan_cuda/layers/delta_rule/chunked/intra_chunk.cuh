// Solves for what a chunk's tokens write, as far as that needs no state.
//
// A token's error is its v, less what it recalls of the entering state and of the earlier tokens'
// errors. That is a triangular system, errors = x - recalls @ errors, whose inverse is made here.
// In reverse the credits solve its transpose, with beta on the later token of each pair.
#pragma once
#include "layers/delta_rule/chunked/scores.cuh"

// The keys count as alike if the squares of a token's recalls sum to more than this.
constexpr float MOST_OVERLAP = Policy::MOST_OVERLAP / 100.0f;

struct IntraChunk {
  const Work& work;
  const int number;
  const int warp = uniform(warp_rank());

  // What multiplies a thread's two rows of the scores, at pairs `i % 2`.
  struct Weights { float recall[2], read[2]; };

  // Returns what normalises a thread's two rows of the tiles `of(panel)`.
  template <class Of> DEVICE Pair inverse_norms(Of of) const {
    if constexpr (!NORMALIZE) return both(1);
    Block squares[PANELS] = {};
#pragma unroll
    for (int slice = 0; 16 * slice < KEY_SIZE; ++slice) {
      const Halves x = Halves::of(of(slice / SLICES), warp, slice % SLICES);
      squares[slice % PANELS] = product(x, x, squares[slice % PANELS]);
    }
    const auto on_diagonal = [&](int i) {
      Pair pair = squares[0].get(i);
#pragma unroll
      for (int panel = 1; panel < PANELS; ++panel) pair = pair + squares[panel].get(i);
      const int row = block_row(0);
      const float sum = __shfl_sync(ALL_LANES, row % 2 ? pair.second : pair.first, 4 * row + row / 2);
      return sum == 0 ? 0 : rsqrtf(sum + float(work.layer.norm_floor));  // Zeros need no scaling up.
    };
    return {on_diagonal(0), on_diagonal(3)};
  }

  DEVICE Weights weigh(Stage& stage, Solution& solution, Pair key_norms, Pair query_norms) const {
    Weights weights;
    const float whole = BY_CHANNEL ? 0 : stage.cumsum[TILE - 1];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int t = pair_row(i);
      const float key = i ? key_norms.second : key_norms.first, with_beta = key * stage.beta[t];
      const float write = REVERSE ? key : with_beta, cumsum = BY_CHANNEL ? 0 : stage.cumsum[t];
      weights.recall[i] = -(REVERSE ? with_beta : key);
      weights.read[i] = float(work.layer.scale) * (i ? query_norms.second : query_norms.first);
      if (lane_id() % 4) continue;
      solution.recall[t] = weights.recall[i] * fast_exp2(cumsum);
      solution.read[t] = weights.read[i] * fast_exp2(cumsum);
      solution.write[t] = write * fast_exp2(whole - cumsum);
      solution.undecayed_write[t] = write;
    }
    if (!BY_CHANNEL && thread_rank() == 0) stage.decay[0] = fast_exp2(whole);
    return weights;
  }

  // Applies the weights. Stores the reads, and returns whether this warp's keys are alike, going
  // by the second of each thread's rows, which has the more entries.
  template <class Scores>
  DEVICE bool weigh_scores(Scores& scores, Solution& solution, const Weights& weights) const {
    float overlap = 0;
    each_block(warp, [&](int k) {
      const Block columns = scores.decay(k) * Block::of([&](int i) {
        return pair_at(solution.undecayed_write, pair_column(k, i));
      });
      const auto weighted = [&](const Accumulator& sums, const float(&rows)[2]) {
        return Block::of([&](int i) { return rows[i % 2] * sums.get(k, i); }) * columns;
      };
      Block recalls = weighted(scores.recalls, weights.recall);
      Block reads = weighted(scores.reads, weights.read);
      if (k == warp) {
        recalls = recalls.where([](int t, int s) { return s < t; });
        reads = reads.where([](int t, int s) { return s <= t; });
      }
      overlap += total((recalls * recalls).get(1) + (recalls * recalls).get(3));
      set_block(scores.recalls, k, recalls);
#if NEEDS_QUERIES
      HalfBlock<Half, PRECISE_PARTS>::of(reads).store(solution.reads.tile(), k);
#endif
    });
    return __any_sync(ALL_LANES, sum_over_lanes<4>(overlap) > MOST_OVERLAP);
  }

  DEVICE void solve(Stage& stage, const Solutions& solutions) const {
    If<BY_CHANNEL, ScoresByChannel, ScoresByHead> scores(stage);
    const Pair key_norms = inverse_norms([&](int panel) { return stage.recallers(panel); });
    Pair query_norms = {};
    if constexpr (NEEDS_QUERIES)
      query_norms = inverse_norms([&](int panel) { return stage.readers(panel); });
    if constexpr (BY_CHANNEL) scores.finish(warp);
    Solution& solution = solutions.await_empty();
    const Weights weights = weigh(stage, solution, key_norms, query_norms);
    sync_warpgroup();
    if constexpr (!BY_CHANNEL) scores.finish(warp);  // They have run meanwhile.
    const bool alike = weigh_scores(scores, solution, weights);
    if (lane_id() == 0) solution.alike[warp] = alike;
    sync_warpgroup();
    if (uniform(solution.is_precise())) invert(solution.inverse.tile(), scores.recalls, warp);
    else invert(parts_of<1>(solution.inverse), scores.recalls, warp);
    scores.decay_operands(warp);
    publish_tiles();
    solution.full.arrive();
  }

  // Several of these warpgroups take the chunks in turn.
  DEVICE void run() const {
    Stages stages;
    Solutions solutions;
    int turn = 0;
    work.each_chunk([&](int, Chunk) {
      if (turn++ % Policy::SOLVERS == number) {
        stages.stage().loaded.await(stages.phase);
        publish_tiles();
        solve(stages.stage(), solutions);
      }
      stages.advance(), solutions.advance();
    });
  }
};
