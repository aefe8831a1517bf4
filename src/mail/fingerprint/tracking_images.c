/* Finds invisible images in HTML, and masks their URLs. */
#include "../mime/simd.h"
#include "masks.h"

/* Each value has nullptr `data` if it is not specified. */
struct image_properties {
    struct span source;
    struct span style;
    struct span width;
    struct span height;
    bool is_hidden;
    bool has_selector; /* A class or ID, through which a style sheet may unhide the image. */
};

static void set_attribute(struct image_properties *image, struct span name, struct span value)
{
    /* Browsers ignore a repeated attribute. */
    if (span_equal_ignore_case(name, "src") && !image->source.data)
        image->source = value;
    else if (span_equal_ignore_case(name, "style") && !image->style.data)
        image->style = value;
    else if (span_equal_ignore_case(name, "width") && !image->width.data)
        image->width = value;
    else if (span_equal_ignore_case(name, "height") && !image->height.data)
        image->height = value;
    image->is_hidden |= span_equal_ignore_case(name, "hidden");
    image->has_selector |= span_is_in_list(name, (const char *[]){"class", "id", nullptr});
}

/* Parses the attributes from `offset`, into `image` unless it is nullptr. Returns the offset of the
 * closing ">", or `html.length`. */
static size_t parse_attributes(struct span html, size_t offset, struct image_properties *image)
{
    for (;;) {
        offset = span_skip_set(html, offset, "/" ASCII_WHITESPACE);
        if (offset == html.length || html.data[offset] == '>')
            return offset;
        size_t end = span_find_set(html, offset + 1, "=/>" ASCII_WHITESPACE);
        struct span name = span_slice(html, offset, end);
        struct span value = span_slice(html, end, end);
        offset = span_skip_set(html, end, ASCII_WHITESPACE);
        if (span_get_byte(html, offset) == '=') {
            offset = span_skip_set(html, offset + 1, ASCII_WHITESPACE);
            char quote = span_get_byte(html, offset);
            bool is_quoted = quote == '"' || quote == '\'';
            value = span_suffix(html, offset + is_quoted);
            value.length = is_quoted ? span_find_byte(value, quote)
                                     : span_find_set(value, 0, ">" ASCII_WHITESPACE);
            offset += is_quoted + value.length;
            offset += is_quoted && offset < html.length;
        }
        if (image)
            set_attribute(image, name, value);
    }
}

static bool is_at_most_one_pixel(struct span length)
{
    return span_is_in_list(span_trim(length), (const char *[]){"0", "1", "0px", "1px", nullptr});
}

static bool is_invisible(struct image_properties image)
{
    bool is_transparent = false;
    bool has_minimum_size = false;
    for (struct span rest = image.style; rest.length;) {
        struct span declaration = span_consume(&rest, span_find_byte(rest, ';'));
        span_consume(&rest, rest.length > 0);
        struct span name = span_trim(span_consume(&declaration, span_find_byte(declaration, ':')));
        span_consume(&declaration, declaration.length > 0);
        struct span value = span_trim(span_prefix(declaration, span_find_byte(declaration, '!')));
        if (span_equal_ignore_case(name, "width"))
            image.width = value;
        else if (span_equal_ignore_case(name, "height"))
            image.height = value;
        else if (span_equal_ignore_case(name, "display"))
            image.is_hidden = span_equal_ignore_case(value, "none");
        else if (span_equal_ignore_case(name, "visibility"))
            is_transparent = span_equal_ignore_case(value, "hidden");
        else if (span_has_prefix_ignore_case(name, "min-"))
            has_minimum_size |= !is_at_most_one_pixel(value);
    }
    return ((image.is_hidden || is_transparent) && !image.has_selector) ||
           (is_at_most_one_pixel(image.width) && is_at_most_one_pixel(image.height) &&
            !has_minimum_size);
}

static bool is_remote_url(struct span url)
{
    return span_has_prefix_ignore_case(url, "https://") ||
           span_has_prefix_ignore_case(url, "http://") || span_has_prefix_ignore_case(url, "//");
}

static size_t find_tag_start(struct span html, size_t offset)
{
    return offset + span_find_byte(span_suffix(html, offset), '<');
}

/* Returns the offset after the last "<img", or 0. */
static size_t find_last_image(struct span html)
{
    for (size_t end = html.length; end;) {
        if (end >= SIMD_WIDTH && end < html.length) {
            const char *block = html.data + end - SIMD_WIDTH;
            uint32_t candidates = simd_match_byte(block, '<') & (simd_match_byte(block + 1, 'i') |
                                                                 simd_match_byte(block + 1, 'I'));
            end -= candidates ? (size_t)__builtin_clz(candidates) : SIMD_WIDTH;
            if (!candidates)
                continue;
        }
        if (span_has_prefix_ignore_case(span_suffix(html, --end), "<img"))
            return end + sizeof "<img" - 1;
    }
    return 0;
}

bool mask_tracking_images(struct span html, struct buffer *out)
{
    /* Markup inside these is displayed as text, so the scan stops at the first one. */
    static const char *const literal_elements[] = {"textarea", "xmp", "plaintext", nullptr};
    struct mask_writer writer = {.text = html, .out = out};
    size_t scan_end = find_last_image(html);
    for (size_t offset = 0;
         offset < scan_end && (offset = find_tag_start(html, offset)) < scan_end;) {
        if (span_has_prefix_ignore_case(span_suffix(html, offset), "<!--")) {
            offset = span_find_string(html, offset + 2, "-->");
            continue;
        }
        unsigned char first = byte_to_lower(span_get_byte(html, ++offset));
        if (first < 'a' || first > 'z')
            continue;
        size_t name_end = span_find_set(html, offset, "/>" ASCII_WHITESPACE);
        struct span name = span_slice(html, offset, name_end);
        if (name.length > 2 && span_is_in_list(name, literal_elements))
            break;
        struct image_properties image = {};
        offset = parse_attributes(html, name_end,
                                  span_equal_ignore_case(name, "img") ? &image : nullptr);
        if (offset < html.length && image.source.data && is_remote_url(image.source) &&
            is_invisible(image)) {
            size_t start = (size_t)(image.source.data - html.data);
            mask_writer_replace(&writer, start, start + image.source.length, MASK_METADATA);
        }
    }
    return mask_writer_finish(&writer);
}
