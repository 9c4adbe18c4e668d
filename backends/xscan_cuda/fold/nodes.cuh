// A node is a state that one block hands to another while both run.
//
// It is sent in packets that each carry a flag and are read and written atomically, so no fence is
// needed. Their memory starts as zeros, and a node's packets lie LANES apart.
#pragma once
#include "fold/runs.cuh"

constexpr int PAYLOAD = STATE_WORDS == 1 ? 1 : 3;
constexpr int PACKETS = (STATE_WORDS + PAYLOAD - 1) / PAYLOAD;

struct alignas(4 * PAYLOAD + 4) Packet {
  u32 words[PAYLOAD], flag;

  // The flag makes the parity of a packet all ones. That keeps every word in use: ptxas splits a
  // load of 128 bits that has a dead word into narrower ones, which are not atomic together.
  DEVICE u32 parity() const {
    u32 bits = flag;
#pragma unroll
    for (int word = 0; word < PAYLOAD; ++word) bits ^= words[word];
    return bits;
  }
};

struct Halves {
  u64 low, high;
};

DEVICE void send(Packet* address, const Packet& packet) {
  const Halves bits = bit_cast<Halves>(packet);
  if constexpr (PAYLOAD == 1)
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(address), "l"(bits.low) : "memory");
  else
    asm volatile("{ .reg .b128 t; mov.b128 t, {%1, %2}; st.relaxed.gpu.global.b128 [%0], t; }"
                 ::"l"(address), "l"(bits.low), "l"(bits.high) : "memory");
}

DEVICE void send_node(Packet* address, const State& state) {
  const auto words = bit_cast<Pack<u32, PACKETS * 4>>(state);
#pragma unroll
  for (int index = 0; index < PACKETS; ++index) {
    Packet packet = {};
    memcpy(packet.words, words.items + index * PAYLOAD, sizeof(packet.words));
    packet.flag = ~packet.parity();
    send(address + index * LANES, packet);
  }
}

// Masked, since behind a branch each load would be waited for before the next was sent.
DEVICE void poll(Packet& packet, const Packet* address, bool mask) {
  Halves bits = bit_cast<Halves>(packet);
  if constexpr (PAYLOAD == 1)
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.relaxed.gpu.global.b64 %0, [%1]; }"
                 : "+l"(bits.low) : "l"(address), "r"(u32(mask)) : "memory");
  else
    asm volatile("{ .reg .pred p; .reg .b128 t; setp.ne.u32 p, %3, 0; mov.b128 t, {%0, %1}; "
                 "@p ld.relaxed.gpu.global.b128 t, [%2]; mov.b128 {%0, %1}, t; }"
                 : "+l"(bits.low), "+l"(bits.high) : "l"(address), "r"(u32(mask)) : "memory");
  packet = bit_cast<Packet>(bits);
}

struct Node {
  Packet packets[PACKETS];

  // A thread polls several packets at once, since each trip to memory takes long.
  template <int FROM, int END>
  DEVICE void poll_some(const Packet* address, bool mask = true) {
#pragma unroll
    for (int index = FROM; index < END; ++index)
      poll(packets[index] = {}, address + index * LANES, mask);
  }

  DEVICE bool ready() const {
    bool all = true;
#pragma unroll
    for (int index = 0; index < PACKETS; ++index) all &= packets[index].parity() == ~0u;
    return all;
  }

  // Waits for a node whose first POLLED packets have been polled once already.
  template <int POLLED>
  DEVICE State receive(const Packet* address) {
    poll_some<POLLED, PACKETS>(address);
    while (!ready()) poll_some<0, PACKETS>(address);
    u32 words[PACKETS][PAYLOAD];
#pragma unroll
    for (int index = 0; index < PACKETS; ++index)
      memcpy(words[index], packets[index].words, sizeof(words[index]));
    return bit_cast<State>(words);
  }
};

// Appends the first `count` of MOST nodes that lie APART.
template <int MOST, int APART>
DEVICE void receive_nodes(Prefix& total, const Packet* first, int count, const Parameters& p) {
  constexpr int POLLED = MOST * PACKETS <= 8 ? PACKETS : 1;  // as registers allow
  Node nodes[MOST];
#pragma unroll
  for (int at = 0; at < MOST; ++at)
    nodes[at].template poll_some<0, POLLED>(first + at * APART, at < count);
#pragma unroll
  for (int at = 0; at < MOST; ++at)
    if (at < count) total.append(nodes[at].template receive<POLLED>(first + at * APART), p);
}
