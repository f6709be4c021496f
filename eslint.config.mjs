// The report joins its scripts into one, so each may use what the others declare at their top level.
import { readFileSync, readdirSync } from "node:fs";
import js from "@eslint/js";
import globals from "globals";

const FOLDER = "otel_wf/report/assets";
const files = readdirSync(FOLDER).filter((name) => name.endsWith(".js")).map((name) => `${FOLDER}/${name}`);
const declaredIn = (file) => [...readFileSync(file, "utf8").matchAll(/^(const|let|(?:async )?function) (\w+)/gm)]
  .map(([, kind, name]) => [name, kind === "let" ? "writable" : "readonly"]);

export default files.map((file) => ({
  files: [file],
  languageOptions: {
    ecmaVersion: 2023,
    sourceType: "script",
    globals: {
      ...globals.browser,
      Plotly: "readonly",
      ...Object.fromEntries(files.filter((other) => other !== file).flatMap(declaredIn)),
    },
  },
  rules: { ...js.configs.recommended.rules, "no-unused-vars": ["error", { vars: "local" }] },
}));
