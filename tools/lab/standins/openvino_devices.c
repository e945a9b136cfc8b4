/* Preloaded into onnxruntime-openvino, it sends what is meant for a GPU or an NPU to OpenVINO's CPU device.
 *
 * The provider still believes in the device, and so claims nodes by that device's tables.
 * Each function stands for a method of ov::Core. `out` is the hidden pointer to the object that it returns.
 */
#include <dlfcn.h>
#include <string.h>

#define STRING "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define GET "_ZNK2ov4Core12get_propertyE" STRING "S8_"
#define GET_WITH GET "RKSt3mapIS6_NS_3AnyESt4lessIS6_ESaISt4pairIS7_SA_EEE"
#define COMPILE_BYTES "_ZN2ov4Core13compile_modelE" STRING "RKNS_6TensorES8_RKSt3mapIS6_NS_3AnyESt4lessIS6_ESaISt4pairIS7_SD_EEE"
#define COMPILE_GRAPH "_ZN2ov4Core13compile_modelERKSt10shared_ptrIKNS_5ModelEE" STRING "RKSt3mapISC_NS_3AnyESt4lessISC_ESaISt4pairISD_SG_EEE"
#define REAL(symbol) ((void *(*)())dlsym(dlopen("libopenvino.so.2541", RTLD_LAZY | RTLD_NOLOAD), symbol))

/* libstdc++'s string, and its map with no entries. The CPU device refuses the others' settings. */
static struct { const char *data; size_t size; char small[16]; } cpu = {cpu.small, 3, "CPU"};
static struct { void *compare, *colour, *root, *first, *last; size_t size; } no_settings = {
    .first = &no_settings.colour, .last = &no_settings.colour};

void *get(void *out, void *core, void *device, void *key) __asm__(GET);
void *get(void *out, void *core, void *device, void *key) { return REAL(GET)(out, core, &cpu, key); }

void *get_with(void *out, void *core, void *device, void *key, void *map) __asm__(GET_WITH);
void *get_with(void *out, void *core, void *device, void *key, void *map) { return REAL(GET_WITH)(out, core, &cpu, key, map); }

void *compile_bytes(void *out, void *core, void *model, void *weights) __asm__(COMPILE_BYTES);
void *compile_bytes(void *out, void *core, void *model, void *weights) { return REAL(COMPILE_BYTES)(out, core, model, weights, &cpu, &no_settings); }

void *compile_graph(void *out, void *core, void *model) __asm__(COMPILE_GRAPH);
void *compile_graph(void *out, void *core, void *model) { return REAL(COMPILE_GRAPH)(out, core, model, &cpu, &no_settings); }

void set(void) __asm__("_ZN2ov4Core12set_propertyE" STRING "RKSt3mapIS6_NS_3AnyESt4lessIS6_ESaISt4pairIS7_SA_EEE");
void set(void) {}

/* The NPU's allocator asks for a Level Zero context. With an empty one a session loads, but does not run. */
void *context(void *out) __asm__("_ZN2ov4Core19get_default_contextE" STRING);
void *context(void *out) { return memset(out, 0, 4 * sizeof(void *)); }

void check(void) __asm__("_ZN2ov13RemoteContext10type_checkERKS0_RKSt3mapINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
                         "St6vectorIS9_SaIS9_EESt4lessIS9_ESaISt4pairIKS9_SC_EEE");
void check(void) {}
