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

  // Writes the weights of this warp's tokens.
  DEVICE void weigh_tokens(Stage& stage, Solution& solution, Norms norms) const {
    const int i = lane_id() % 2, t = pair_row(i);
    const float key = i ? norms.keys.second : norms.keys.first, with_beta = key * stage.beta[t];
    const float query = float(work.layer.scale) * (i ? norms.queries.second : norms.queries.first);
    const float write = REVERSE ? key : with_beta, recall = -(REVERSE ? with_beta : key);
    const float cumsum = BY_CHANNEL ? 0 : stage.cumsum[t];
    const float whole = BY_CHANNEL ? 0 : stage.cumsum[TILE - 1];
    if (lane_id() % 4 >= 2) return;
    solution.in_scores.set(t, recall, query, write);
    solution.with_state.set(t, recall * fast_exp2(cumsum), query * fast_exp2(cumsum),
                            write * fast_exp2(whole - cumsum));
    if (!BY_CHANNEL && t == 0) stage.decay[0] = fast_exp2(whole);
  }

  // Returns block `k` of this warp's rows of some scores, with the weights of both tokens and any
  // decay that is the same for all channels. It keeps the pairs that are at least `gap` apart.
  template <bool TRANSPOSED>
  DEVICE Block weighted(const Accumulator& scores, int k, Stage& stage, float* of_later,
                        float* of_earlier, int gap) const {
    const auto spread = [&](float* values, bool by_row) {
      return Block::of([&](int i) {
        return by_row ? both(values[pair_row(i)]) : pair_at(values, pair_column(k, i));
      });
    };
    Block block = block_of(scores, k) * spread(of_later, !TRANSPOSED) * spread(of_earlier, TRANSPOSED);
    if constexpr (!BY_CHANNEL && GIVEN<Types::log_decay>)
      block = block * fast_exp2(spread(stage.cumsum, !TRANSPOSED) - spread(stage.cumsum, TRANSPOSED));
    if (k != warp) return block;
    return block.where([&](int row, int column) {
      return (TRANSPOSED ? column - row : row - column) >= gap;
    });
  }

  // Returns whether this warp's keys are alike, going by the later of each thread's two rows.
  DEVICE bool weigh_recalls(Accumulator& recalls, Stage& stage, Weights& weights) const {
    Pair overlap = {};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      if (k > 0 && k > warp) break;
      const Block block = weighted<false>(recalls, k, stage, weights.recall, weights.write, 1);
      overlap = overlap + (block * block).get(1) + (block * block).get(3);
      set_block(recalls, k, block);
    }
    return __any_sync(ALL_LANES, sum_over_lanes<4>(total(overlap)) > MOST_OVERLAP);
  }

  template <int PARTS>
  DEVICE void store_reads(const Accumulator& reads, Stage& stage, Solution& solution) const {
#if NEEDS_QUERIES
    Weights& weights = solution.in_scores;
    const Tile<Half, PARTS, READS_TRANSPOSED> tile{solution.reads.tile().address};
#pragma unroll
    for (int k = 0; k < SLICES; ++k) {
      if (READS_TRANSPOSED ? k < warp : k > warp) continue;
      const Block block = weighted<READS_TRANSPOSED>(reads, k, stage, weights.read, weights.write, 0);
      HalfBlock<Half, PARTS>::of(block).store(tile, k);
    }
#endif
  }

  template <int PARTS> DEVICE void finish(const Scores& scores, Stage& stage, Solution& solution) const {
    invert(parts_of<PARTS>(solution.inverse), scores.recalls, warp,
           [&] { store_reads<PARTS>(scores.reads, stage, solution); });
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
    weigh_tokens(stage, solution, norms);
    sync_warpgroup();
    if constexpr (!BY_CHANNEL) await_scores(scores);
    const bool alike = weigh_recalls(scores.recalls, stage, solution.in_scores);
    if (solution.precise.vote(warp, alike).any()) finish<PRECISE_PARTS>(scores, stage, solution);
    else finish<1>(scores, stage, solution);
    if (!mild) decay_operands<false>(stage, warp);
    publish_tiles();
    arrive_as_warp(solution.full);
  }

  // Several of these warpgroups take the chunks in turn.
  DEVICE void run() const {
    Stages stages;
    Solutions solutions;
    int turn = 0;
    work.each_chunk([&](int, Chunk) {
      if (turn++ % Policy::SOLVERS == number) {
        stages.stage().loaded.await(stages.phase);
        if constexpr (!MAPPED) publish_tiles();
        solve(stages.stage(), solutions);
      }
      stages.advance(), solutions.advance();
    });
  }
};
