/* A plugin provider with no devices, which records the kernels that later plugins register.
 *
 * Python's kernel listing leaves plugins out. They register through ONNX Runtime's public C API, a table
 * of functions that only ever grows, so two of its entries are wrapped here by position.
 * One JSON line for each type constraint, then one for its kernel, goes to $KERNEL_SPY_LOG.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { API_VERSION = 24, GET_EP_API = 317 }; /* in OrtApi */
enum { ADD_KERNEL = 20, ADD_TYPE_CONSTRAINT = 29, GET_OPERATOR = 34, GET_DOMAIN = 35, GET_VERSIONS = 36,
       GET_INPUT_MEMORY = 38, GET_OUTPUT_MEMORY = 39, GET_TENSOR_TYPE = 40 }; /* in OrtEpApi */
enum { ELEMENT_TYPES = 25, SLOTS = 32 };

typedef void *(*Function)();
static Function *api, add_kernel, add_type_constraint;
static void *tensor_types[ELEMENT_TYPES];
static FILE *out;

static void *spy_type_constraint(void *builder, const char *name, void **types, size_t count)
{
    fprintf(out, "{\"constraint\": \"%s\", \"elements\": [", name);
    for (size_t i = 0; i < count; i++) {
        int element = ELEMENT_TYPES - 1;
        while (element && tensor_types[element] != types[i]) element--;
        fprintf(out, "%s%d", i ? ", " : "", element);
    }
    fprintf(out, "]}\n");
    return add_type_constraint(builder, name, types, count);
}

static void print_host_slots(const char *key, Function get_memory, void *kernel)
{
    const char *separator = "";
    fprintf(out, ", \"%s\": [", key);
    for (size_t slot = 0; slot < SLOTS; slot++) {
        int memory = 0; /* the host's kinds are negative */
        get_memory(kernel, slot, &memory);
        if (memory < 0) { fprintf(out, "%s%zu", separator, slot); separator = ", "; }
    }
    fprintf(out, "]");
}

static void *spy_kernel(void *registry, void *kernel, void *create, void *state)
{
    int first, last;
    api[GET_VERSIONS](kernel, &first, &last);
    fprintf(out, "{\"op_type\": \"%s\", \"domain\": \"%s\", \"versions\": [%d, %d]",
            (char *)api[GET_OPERATOR](kernel), (char *)api[GET_DOMAIN](kernel), first, last);
    print_host_slots("host_inputs", api[GET_INPUT_MEMORY], kernel);
    print_host_slots("host_outputs", api[GET_OUTPUT_MEMORY], kernel);
    fprintf(out, "}\n");
    fflush(out);
    return add_kernel(registry, kernel, create, state);
}

static Function replace(int entry, Function with)
{
    uintptr_t page = sysconf(_SC_PAGESIZE);
    Function original = api[entry];
    if (mprotect((void *)((uintptr_t)&api[entry] & -page), page, PROT_READ | PROT_WRITE)) abort();
    api[entry] = with;
    return original;
}

void *CreateEpFactories(const char *name, Function *base, void *logger, void **factories, size_t room, size_t *count)
{
    *count = 0;
    if (api) return NULL; /* ONNX Runtime asks twice */
    api = ((Function *)base[0](API_VERSION))[GET_EP_API]();
    out = fopen(getenv("KERNEL_SPY_LOG"), "w");
    for (int element = 1; element < ELEMENT_TYPES; element++) api[GET_TENSOR_TYPE](element, &tensor_types[element]);
    add_type_constraint = replace(ADD_TYPE_CONSTRAINT, (Function)spy_type_constraint);
    add_kernel = replace(ADD_KERNEL, (Function)spy_kernel);
    return NULL;
}

void *ReleaseEpFactory(void *factory) { return NULL; }
