// Usage: read_spz.mjs FILE
// Prints as JSON the Gaussians that the reference SPZ library decodes from FILE, without converting their axes.
import { readFileSync } from "node:fs";
import createModule from "@adobe/spz";

const spz = await createModule();
const cloud = await spz.loadSpzFromBuffer(readFileSync(process.argv[2]), { to: spz.CoordinateSystem.UNSPECIFIED });
const convertTypedArray = (key, value) => (ArrayBuffer.isView(value) ? Array.from(value) : value);
console.log(JSON.stringify(cloud, convertTypedArray));
