// Usage: validate_gltf.mjs FILE
// Prints as JSON the issues that the Khronos glTF validator finds in FILE.
import { readFileSync } from "node:fs";
import validator from "gltf-validator";

const report = await validator.validateBytes(new Uint8Array(readFileSync(process.argv[2])));
console.log(JSON.stringify(report.issues.messages));
