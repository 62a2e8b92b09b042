// A zip file without compression, which photos would not gain from.

import { Refusal } from "./state.js";

const [MOST_BYTES, MOST_FILES] = [2 ** 32 - 1, 2 ** 16 - 1];
const UTF8_NAMES = 0x800;
const VERSION = 20;
const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

function crc32(bytes) {
  let crc = ~0;
  for (let i = 0; i < bytes.length; i++) crc = CRC_TABLE[(crc ^ bytes[i]) & 0xff] ^ (crc >>> 8);
  return ~crc >>> 0;
}

const short = (value) => [value & 0xff, (value >>> 8) & 0xff];
const long = (value) => [...short(value), ...short(value >>> 16)];
const packed = (...fields) => new Uint8Array(fields.flat());

function dosTime(now) {
  const time = (now.getHours() << 11) | (now.getMinutes() << 5) | (now.getSeconds() >> 1);
  return [...short(time), ...short(((now.getFullYear() - 1980) << 9) | ((now.getMonth() + 1) << 5) | now.getDate())];
}

// `files` are [name, blob].
export async function zip(files) {
  const [bodies, directory] = [[], []];
  let offset = 0;
  for (const [path, content] of files) {
    const name = [...new TextEncoder().encode(path)];
    const crc = crc32(new Uint8Array(await content.arrayBuffer()));
    const sizes = [...long(content.size), ...long(content.size), ...short(name.length), ...short(0)];
    const described = [
      ...short(VERSION),
      ...short(UTF8_NAMES),
      ...short(0),
      ...dosTime(new Date()),
      ...long(crc),
      ...sizes,
    ];
    const header = packed(long(0x04034b50), described, name);
    const noCommentOrAttributes = Array(10).fill(0);
    directory.push(packed(long(0x02014b50), short(VERSION), described, noCommentOrAttributes, long(offset), name));
    bodies.push(header, content);
    offset += header.length + content.size;
    if (offset > MOST_BYTES || files.length > MOST_FILES)
      throw new Refusal("The download would be past the limit of 4 GB.");
  }
  const [count, listed] = [short(files.length), new Blob(directory)];
  const end = packed(long(0x06054b50), long(0), count, count, long(listed.size), long(offset), short(0));
  return new Blob([...bodies, listed, end], { type: "application/zip" });
}
