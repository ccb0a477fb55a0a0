// Undoes packing.py.

async function inflate(base64) {
  const bytes = Uint8Array.fromBase64?.(base64) ?? decodeSlowly(base64);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function decodeSlowly(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** Returns a function from a position to its number, or null. Most columns are only ever read a few times. */
export async function unpackNumbers(packed) {
  const planes = await Promise.all(packed.map(inflate));
  return (at) => {
    let code = 0;
    for (let byte = planes.length - 1; byte >= 0; byte--) code = code * 256 + planes[byte][at];
    if (code === 0) return null;
    return planes[0][at] & 1 ? (code - 1) / 2 : -code / 2;
  };
}

export const unpackTexts = async (packed) => JSON.parse(new TextDecoder().decode(await inflate(packed)));
