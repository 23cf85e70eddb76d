// Swagger UI. It loads the OpenAPI document again with the token, since only then has it the workspace's examples.

const url = `/openapi.json${location.search}`;

async function loadDocument(system, token) {
  const response = await fetch(url, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  const content = await response.json();
  if (!response.ok) {
    alert(content.detail);
    return;
  }
  system.specActions.updateSpec(JSON.stringify(content));
}

function reloadAfter(getToken) {
  return (action, system) => (payload) => {
    const result = action(payload);
    loadDocument(system, getToken(payload));
    return result;
  };
}

const wrapActions = { authorize: reloadAfter((payload) => payload.Token.value), logout: reloadAfter(() => null) };

SwaggerUIBundle({
  url,
  dom_id: "#swagger-ui",
  deepLinking: true,
  validatorUrl: null, // The default is a public service.
  plugins: [() => ({ statePlugins: { auth: { wrapActions } } })],
});
