// The kernel: gathers its arguments, and hands them to `fold`.

#define ARGUMENT(i, T, size, alignment) global T* array##i,
#define NAME(i, T, size, alignment) array##i,
#define KNOWN(loop, operand, value) layout.loop.stride.of[operand] = value;

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void sweep(
    EACH_ARRAY(ARGUMENT) Parameters parameters, LAYOUT_ARGUMENT) {
  Layout layout = LAYOUT;
  EACH_KNOWN_STRIDE(KNOWN)
  local Shared shared;
  fold((Buffers){EACH_ARRAY(NAME) layout.scatter}, layout, &shared, parameters);
}
