// Keep the saved summary current on a reloaded page, where Jupyter no longer updates displays.

export function updateSaved(model) {
  const { key, html } = model.get("saved");
  const cells = model.widget_manager?.context?.model?.cells;
  for (const { outputs } of key && cells ? cells : []) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const old = [outputs.get(index).data["text/html"]].flat().join("");
      if (old !== html && old.startsWith(`<div class="ci-saved" data-summary="${key}"`)) {
        outputs.set(index, { output_type: "display_data", data: { "text/html": html }, metadata: {} });
      }
    }
  }
}
