/* Where vkd3d_preload.c leaves its lookup function for vkd3d_bridge.c. An environment variable would not do:
 * a Windows process inherits its parent's, and the function's address differs in each process. */
#define LOOKUP_PAGE ((void **)0x3d3d00000000ull)
