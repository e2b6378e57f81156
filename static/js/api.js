import { readCookie } from "./cookies.js";

const domNode = document.getElementById("api");

window.SwaggerUIBundle({
  domNode,
  url: domNode.dataset.schema,
  validatorUrl: null,
  requestInterceptor(request) {
    request.headers["X-CSRFToken"] = readCookie("csrftoken");
    return request;
  },
});
