import js from '@eslint/js';

// ESLint runs from the repository's root, to reach the console's script. TypeScript knows a browser's globals.
export default [js.configs.recommended, { files: ['crates/console/assets/*.js'], rules: { 'no-undef': 'off' } }];
