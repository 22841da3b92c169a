/* Emulates the kernels that copy and clear images, which back HIP arrays. Only these kernels access an
 * image's pixels, so the layout is linear regardless of the descriptor's tiling mode. */
#include "simgpu.h"

struct image {
	struct region region; /* starts at the origin in the kernel's arguments */
	u64 pixel_bytes;
};

/* Decodes the gfx9 image descriptor at GPU address descriptor. origin has x, y and z in pixels. */
static struct image decode_image(u64 descriptor, const void *origin)
{
	static const u8 format_bytes[64] = {0, 1, 2, 2, 4, 4, 4, 4, 4, 4, 4, 8, 8, 12, 16};
	const u32 *words = translate_address(descriptor, 32), *coordinates = origin;
	u64 pixel_bytes = format_bytes[words[1] >> 20 & 0x3f];
	if (!pixel_bytes)
		abort_with_error("unknown image format %#x\n", words[1]);
	u64 pitch = ((words[2] & 0x3fff) + 1) * pixel_bytes, slice = ((words[2] >> 14 & 0x3fff) + 1) * pitch;
	u64 base = (words[0] | (u64)(words[1] & 0xff) << 32) << 8;
	return (struct image){
		{base + coordinates[0] * pixel_bytes + coordinates[1] * pitch + coordinates[2] * slice, pitch,
		 slice},
		pixel_bytes};
}

static struct extent get_extent(struct image image, const void *pixels)
{
	const u32 *pixel_counts = pixels;
	return (struct extent){pixel_counts[0] * image.pixel_bytes, pixel_counts[1], pixel_counts[2]};
}

/* Describes the linear buffer at base that is copied to or from image i. pitches are in pixels. */
static struct region describe_buffer(struct image image, u64 base, const u64 *pitches)
{
	return (struct region){base, pitches[0] * image.pixel_bytes, pitches[1] * image.pixel_bytes};
}

/* Converts a buffer offset to bytes. HIP passes it in words of the pixel size, up to 4 bytes. */
static u64 get_offset_bytes(struct image image, u64 words)
{
	return words * (image.pixel_bytes < 4 ? image.pixel_bytes : 4);
}

static bool run_hip_kernel(struct queue *q, const char *name, const u64 *args)
{
	if (!strcmp(name, "__amd_rocclr_copyBufferToImage.kd")) {
		struct image dst = decode_image(args[1], args + 8);
		struct region src = describe_buffer(dst, args[0] + get_offset_bytes(dst, args[4]), args + 16);
		copy_region(q, "hip_kernel_image", dst.region, src, get_extent(dst, args + 10));
	} else if (!strcmp(name, "__amd_rocclr_copyImageToBuffer.kd")) {
		struct image src = decode_image(args[0], args + 4);
		struct region dst = describe_buffer(src, args[1] + get_offset_bytes(src, args[8]), args + 16);
		copy_region(q, "hip_kernel_image", dst, src.region, get_extent(src, args + 12));
	} else if (!strcmp(name, "__amd_rocclr_copyImage.kd")) {
		struct image src = decode_image(args[0], args + 2), dst = decode_image(args[1], args + 4);
		copy_region(q, "hip_kernel_image", dst.region, src.region, get_extent(src, args + 6));
	} else {
		return false;
	}
	return true;
}

/* ROCr passes each image five times, once per geometry, and passes the extent as the grid size. */
static bool run_rocr_kernel(struct queue *q, const char *name, const u32 *grid, const u64 *args)
{
	if (!strcmp(name, "copy_buffer_to_image.kd")) {
		struct image dst = decode_image(args[1], args + 6);
		copy_region(q, "rocr_kernel_image", dst.region, describe_buffer(dst, args[0], args + 10),
			    get_extent(dst, grid));
	} else if (!strcmp(name, "copy_image_to_buffer.kd")) {
		struct image src = decode_image(args[0], args + 6);
		copy_region(q, "rocr_kernel_image", describe_buffer(src, args[5], args + 10), src.region,
			    get_extent(src, grid));
	} else if (!strcmp(name, "copy_image_default.kd")) {
		struct image src = decode_image(args[0], args + 10), dst = decode_image(args[5], args + 12);
		copy_region(q, "rocr_kernel_image", dst.region, src.region, get_extent(src, grid));
	} else if (!strcmp(name, "clear_image.kd")) {
		/* Correct only for 32-bit channels, which need no conversion. */
		struct image dst = decode_image(args[0], args + 8);
		fill_region(q, "rocr_kernel_fill", dst.region, get_extent(dst, grid),
			    (struct pattern){args + 6, dst.pixel_bytes});
	} else {
		return false;
	}
	return true;
}

bool run_image_kernel(struct queue *q, const char *name, const hsa_kernel_dispatch_packet_t *packet,
		      const u64 *args)
{
	const u32 grid[] = {packet->grid_size_x, packet->grid_size_y, packet->grid_size_z};
	return run_hip_kernel(q, name, args) || run_rocr_kernel(q, name, grid, args);
}
