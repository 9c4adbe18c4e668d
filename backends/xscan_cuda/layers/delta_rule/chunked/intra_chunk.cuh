// Solves for what a chunk's tokens write, as far as that needs no state.
//
// A token's error is its v, less what it recalls of the entering state and of the earlier tokens'
// errors. That is a triangular system, errors = x - recalls @ errors, whose inverse is made here.
// In reverse the credits solve its transpose, with beta on the later token of each pair.
#pragma once
#include "layers/delta_rule/chunked/by_channel.cuh"

// The keys count as alike if the squares of a token's recalls sum to more than this.
constexpr float MOST_OVERLAP = Policy::MOST_OVERLAP / 100.0f;

struct IntraChunk {
  const Work& work;
  const int number;
  const int warp = uniform(warp_rank());

  // What multiplies a thread's two rows of the scores, at pairs `i % 2`.
  struct Weights { float recall[2], read[2]; };

  DEVICE Weights weigh(Stage& stage, Solution& solution, Norms norms) const {
    Weights weights;
    const float whole = BY_CHANNEL ? 0 : stage.cumsum[TILE - 1];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int t = pair_row(i);
      const float key = i ? norms.keys.second : norms.keys.first, with_beta = key * stage.beta[t];
      const float write = REVERSE ? key : with_beta, cumsum = BY_CHANNEL ? 0 : stage.cumsum[t];
      weights.recall[i] = -(REVERSE ? with_beta : key);
      weights.read[i] = float(work.layer.scale) * (i ? norms.queries.second : norms.queries.first);
      if (lane_id() % 4) continue;
      solution.recall[t] = weights.recall[i] * fast_exp2(cumsum);
      solution.read[t] = weights.read[i] * fast_exp2(cumsum);
      solution.write[t] = write * fast_exp2(whole - cumsum);
      solution.undecayed_write[t] = write;
    }
    if (!BY_CHANNEL && thread_rank() == 0) stage.decay[0] = fast_exp2(whole);
    return weights;
  }

  // The decay between the tokens of a block, if the head has only one.
  static DEVICE Block decay(Stage& stage, int k) {
    if constexpr (BY_CHANNEL || !GIVEN<Types::log_decay>) return filled(1);
    return fast_exp2(Block::of([&](int i) {
      return both(stage.cumsum[pair_row(i)]) - pair_at(stage.cumsum, pair_column(k, i));
    }));
  }

  // Applies the weights. Stores the reads, and returns whether this warp's keys are alike, going
  // by the second of each thread's rows, which has the more entries.
  DEVICE bool weigh_scores(Scores& scores, Stage& stage, Solution& solution, Weights weights) const {
    float overlap = 0;
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      if (k > 0 && k > warp) break;
      const Block columns = decay(stage, k) * Block::of([&](int i) {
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
    }
    return __any_sync(ALL_LANES, sum_over_lanes<4>(overlap) > MOST_OVERLAP);
  }

  // Makes the scores, and returns whether the chunk is mild.
  DEVICE bool score_by_channel(Scores& scores, Stage& stage) const {
    const bool mild = stage.mild.vote(warp, is_mild(stage, warp)).all();
    if (mild) {
      decay_operands<true>(stage, warp);
      publish_tiles();
      sync_warpgroup();
      begin_recalls(scores, stage), begin_reads(scores, stage), await_scores(scores);
    } else {
      scores = scores_by_boundaries(stage, warp);
    }
    return mild;
  }

  DEVICE void solve(Stage& stage, const Solutions& solutions) const {
    Scores scores;
    Norms norms;
    bool mild = true;
    if constexpr (NORMALIZE) norms = find_norms(scores, stage, warp, work.layer.norm_floor);
    else if constexpr (!BY_CHANNEL) begin_recalls(scores, stage);
    if constexpr (BY_CHANNEL) mild = score_by_channel(scores, stage);
    else begin_reads(scores, stage);

    Solution& solution = solutions.await_empty();
    const Weights weights = weigh(stage, solution, norms);
    sync_warpgroup();
    if constexpr (!BY_CHANNEL) await_scores(scores);
    if (solution.precise.vote(warp, weigh_scores(scores, stage, solution, weights)).any())
      invert(solution.inverse.tile(), scores.recalls, warp);
    else invert(parts_of<1>(solution.inverse), scores.recalls, warp);
    if (!mild) decay_operands<false>(stage, warp);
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
