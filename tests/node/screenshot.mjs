// Usage: screenshot.mjs CHROMIUM DIRECTORY PAGE WIDTH HEIGHT [DRAG_PIXELS]
// Opens PAGE, optionally drags the mouse horizontally, and saves DIRECTORY/screenshot.png once the image is stable.
// No request reaches the network: /npm/ and CDN URLs are served from node_modules, and other paths from DIRECTORY.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const SCRIPT_DIRECTORY = fileURLToPath(new URL(".", import.meta.url));
const CHROMIUM_ARGUMENTS = [
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
  "--no-first-run",
  // WebGL runs on the CPU.
  "--use-angle=swiftshader",
  "--enable-unsafe-swiftshader",
];
const LOAD_TIMEOUT_MS = 90000;
const POLL_INTERVAL_MS = 400;
const MAX_POLL_COUNT = 40;
// The PNG of a blank frame is no larger than this.
const MAX_BLANK_PNG_BYTES = 4000;

const [executablePath, directory, pagePath, width, height, dragPixels] = process.argv.slice(2);

function resolveLocalFile(url) {
  const path = decodeURIComponent(new URL(url).pathname);
  if (/^\/(npm\/|@adobe)/.test(path)) {
    // A CDN path includes the package's version, as in /npm/three@0.188.0/.
    const packagePath = path.replace(/^\/npm/, "").replace(/@[\d.]+\//, "/");
    return join(SCRIPT_DIRECTORY, "node_modules", packagePath);
  }
  return join(path === "/engines.html" ? SCRIPT_DIRECTORY : directory, path);
}

function serveRequest(route) {
  const url = route.request().url();
  const file = resolveLocalFile(url);
  if (!existsSync(file)) {
    console.error(`not served: ${url}`);
    return route.abort();
  }
  return route.fulfill({ path: file, headers: { "access-control-allow-origin": "*" } });
}

// Engines sort the Gaussians in workers, so their first frames are blank.
async function saveStableScreenshot(page, path) {
  let previousPng = Buffer.alloc(0);
  for (let pollIndex = 0; pollIndex < MAX_POLL_COUNT; pollIndex++) {
    await page.waitForTimeout(POLL_INTERVAL_MS);
    const png = await page.screenshot({ path });
    if (png.length > MAX_BLANK_PNG_BYTES && png.equals(previousPng)) return;
    previousPng = png;
  }
}

const browser = await chromium.launch({ executablePath, args: CHROMIUM_ARGUMENTS });
const context = await browser.newContext({ viewport: { width: Number(width), height: Number(height) } });
await context.route("**/*", serveRequest);
const page = await context.newPage();
page.on("pageerror", (error) => {
  console.error(error);
  process.exit(1);
});
page.on("console", (message) => {
  if (message.type() === "error") console.error(message.text());
});

await page.goto(`http://localhost/${pagePath}`);
// Once the scene has loaded, the HTML viewer's status line gives instructions that begin with "Drag".
const isSceneLoaded = () => document.querySelector("#status").textContent.startsWith("Drag");
await page.waitForFunction(isSceneLoaded, null, { timeout: LOAD_TIMEOUT_MS });
if (Number(dragPixels)) {
  await page.mouse.down();
  await page.mouse.move(Number(dragPixels), 0, { steps: 3 });
}
await page.addStyleTag({ content: "#status { display: none }" });
await saveStableScreenshot(page, join(directory, "screenshot.png"));
await browser.close();
