/* Preloaded beside the stand-ins of openvino_gpu.c. It gives the NPU a context, and the GPU the number 0. */
#include <dlfcn.h>
#include <string.h>

#define STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
#define GET_PROPERTY "_ZNK2ov4Core12get_propertyERK" STRING "S8_RKSt3mapIS6_NS_3AnyESt4lessIS6_ESaISt4pairIS7_SA_EEE"

struct string { /* libstdc++'s */
    char *data;
    size_t size;
};

struct any { /* An ov::Any that holds a list of strings */
    void *unused[4];
    struct { void *unused[3]; struct string *first; } *list;
};

/* The provider asks for a Level Zero context, and an empty one serves. */
void *get_default_context(void *out) __asm__("_ZN2ov4Core19get_default_contextERK" STRING);
void *get_default_context(void *out) { return memset(out, 0, 4 * sizeof(void *)); }

void type_check(void) __asm__("_ZN2ov13RemoteContext10type_checkERKS0_RKSt3mapI" STRING
                              "St6vectorIS9_SaIS9_EESt4lessIS9_ESaISt4pairIKS9_SC_EEE");
void type_check(void) {}

/* The CPU plugin lists one device, with an empty name. */
void *get_property(struct any *out, void *core, struct string *device, struct string *key, void *map) __asm__(GET_PROPERTY);
void *get_property(struct any *out, void *core, struct string *device, struct string *key, void *map) {
    void *openvino = dlopen("libopenvino.so.2541", RTLD_LAZY | RTLD_NOLOAD);
    ((typeof(&get_property))dlsym(openvino, GET_PROPERTY))(out, core, device, key, map);
    if (!strcmp(device->data, "GPU") && !strcmp(key->data, "AVAILABLE_DEVICES")) {
        strcpy(out->list->first->data, "0");
        out->list->first->size = 1;
    }
    return out;
}
