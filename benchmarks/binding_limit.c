// With LD_PRELOAD, makes a Vulkan driver report that it binds buffers of 4 GB, as RADV does.
// Mesa's software driver, which binds 128 MB, then plans a step at the real shapes. Run nothing on it that way.

#include <dlfcn.h>
#include <string.h>
#include <vulkan/vulkan.h>

static PFN_vkGetPhysicalDeviceProperties2 true_properties;

static void properties(VkPhysicalDevice device, VkPhysicalDeviceProperties2 * found) {
    true_properties(device, found);
    found->properties.limits.maxStorageBufferRange = UINT32_MAX;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char * name) {
    const PFN_vkGetInstanceProcAddr find = dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr");
    if (!instance || strcmp(name, "vkGetPhysicalDeviceProperties2") != 0) {
        return find(instance, name);
    }
    true_properties = (PFN_vkGetPhysicalDeviceProperties2) find(instance, name);
    return (PFN_vkVoidFunction) properties;
}
