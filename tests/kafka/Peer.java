import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.utils.Utils;

/**
 * Kafka's own clients, on the other side of a broker from Handoff. Tests post JSON to /COMMAND. The
 * arguments are the broker's address and the loopback port to listen on.
 */
public final class Peer {
  private static final ObjectMapper JSON = new ObjectMapper();

  private final Map<String, Object> connection;
  private final Admin admin;
  /** The producers of open transactions, by topic. */
  private final Map<String, KafkaProducer<byte[], byte[]>> transactions = new ConcurrentHashMap<>();

  private Peer(String broker) {
    connection = Map.of("bootstrap.servers", broker, "reconnect.backoff.max.ms", 200);
    admin = Admin.create(connection);
  }

  public static void main(String[] arguments) throws IOException {
    var peer = new Peer(arguments[0]);
    var server =
        HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[1])), 0);
    server.createContext("/", peer::serve);
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
  }

  private void serve(HttpExchange exchange) throws IOException {
    int status = 200;
    Object reply;
    try {
      reply = run(exchange.getRequestURI().getPath(), JSON.readTree(exchange.getRequestBody()));
    } catch (Exception failure) {
      status = 500;
      reply = failure.toString();
    }
    byte[] body = JSON.writeValueAsBytes(reply);
    exchange.sendResponseHeaders(status, body.length);
    exchange.getResponseBody().write(body);
    exchange.close();
  }

  private Object run(String command, JsonNode request) throws Exception {
    String topic = request.path("topic").asText();
    switch (command) {
      case "/topics" -> {
        return admin.listTopics().names().get();
      }
      case "/create" -> {
        var created = new NewTopic(topic, request.get("partitions").asInt(), (short) 1);
        admin.createTopics(List.of(created.configs(texts(request.path("settings"))))).all().get();
      }
      case "/delete" -> admin.deleteTopics(List.of(topic)).all().get();
      case "/grow" -> {
        var count = NewPartitions.increaseTo(request.get("partitions").asInt());
        admin.createPartitions(Map.of(topic, count)).all().get();
      }
      case "/expire" -> {
        var before = RecordsToDelete.beforeOffset(request.get("before").asLong());
        admin.deleteRecords(Map.of(new TopicPartition(topic, 0), before)).all().get();
      }
      case "/acl" -> changeAcl(request);
      case "/send" -> send(topic, request);
      case "/finish" -> finish(topic, request.get("commit").asBoolean());
      case "/read" -> {
        return read(topic);
      }
      case "/ends" -> {
        return new ArrayList<>(ends(topic).values());
      }
      case "/lag" -> {
        return lag(topic, request.get("group").asText());
      }
      default -> throw new IllegalArgumentException(command);
    }
    return null;
  }

  private void changeAcl(JsonNode request) throws Exception {
    var resource =
        new ResourcePattern(
            ResourceType.fromString(request.get("kind").asText()),
            request.get("name").asText(),
            PatternType.LITERAL);
    var entry =
        new AccessControlEntry(
            "User:" + request.get("user").asText(),
            "*",
            AclOperation.fromString(request.get("operation").asText()),
            AclPermissionType.fromString(request.get("permission").asText()));
    var acl = new AclBinding(resource, entry);
    if (request.path("remove").asBoolean()) {
      admin.deleteAcls(List.of(acl.toFilter())).all().get();
    } else {
      admin.createAcls(List.of(acl)).all().get();
    }
  }

  /** With `transaction`, the messages stay uncommitted until /finish. */
  private void send(String topic, JsonNode request) throws Exception {
    boolean inTransaction = request.path("transaction").asBoolean();
    var settings = new HashMap<>(connection);
    settings.putAll(texts(request.path("settings")));
    if (inTransaction) {
      settings.put("transactional.id", topic);
      settings.put("transaction.timeout.ms", 600_000);
    }
    var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    if (inTransaction) {
      producer.initTransactions();
      producer.beginTransaction();
      transactions.put(topic, producer);
    }
    var acknowledgements = new ArrayList<Future<?>>();
    for (JsonNode message : request.get("messages")) {
      acknowledgements.add(producer.send(record(topic, message)));
    }
    for (var acknowledgement : acknowledgements) {
      acknowledgement.get();
    }
    if (!inTransaction) {
      producer.close();
    }
  }

  private void finish(String topic, boolean commit) {
    try (var producer = transactions.remove(topic)) {
      if (commit) {
        producer.commitTransaction();
      } else {
        producer.abortTransaction();
      }
    }
  }

  private static ProducerRecord<byte[], byte[]> record(String topic, JsonNode message)
      throws IOException {
    var record =
        new ProducerRecord<>(
            topic,
            message.has("partition") ? Integer.valueOf(message.get("partition").asInt()) : null,
            message.has("time") ? Long.valueOf(message.get("time").asLong()) : null,
            bytes(message.get("key")),
            bytes(message.get("value")));
    for (var header : message.path("headers").properties()) {
      record.headers().add(header.getKey(), bytes(header.getValue()));
    }
    return record;
  }

  /**
   * A string is its UTF-8, and `{$hex}` those bytes. With `schemas` and `datum` too, the datum follows
   * them, turned from Avro's JSON encoding to its binary one by the last schema. The rest is JSON.
   */
  private static byte[] bytes(JsonNode given) throws IOException {
    if (given == null || given.isNull()) {
      return null;
    }
    if (given.isTextual()) {
      return given.asText().getBytes(StandardCharsets.UTF_8);
    }
    if (!given.has("$hex")) {
      return JSON.writeValueAsBytes(given);
    }
    var bytes = new ByteArrayOutputStream();
    bytes.write(HexFormat.of().parseHex(given.get("$hex").asText()));
    if (given.has("datum")) {
      var parser = new Schema.Parser();
      Schema schema = null;
      for (JsonNode text : given.get("schemas")) {
        schema = parser.parse(text.toString());
      }
      var decoder = DecoderFactory.get().jsonDecoder(schema, given.get("datum").toString());
      Object datum = new GenericDatumReader<>(schema).read(null, decoder);
      var encoder = EncoderFactory.get().directBinaryEncoder(bytes, null);
      new GenericDatumWriter<>(schema).write(datum, encoder);
    }
    return bytes.toByteArray();
  }

  /** Every message, with the partition that Java's producer would have chosen for its key. */
  private List<Map<String, Object>> read(String topic) throws Exception {
    var ends = ends(topic);
    var messages = new ArrayList<Map<String, Object>>();
    var text = new StringDeserializer();
    var settings = new HashMap<>(connection);
    // Closing waits for the last fetch.
    settings.put("fetch.max.wait.ms", 10);
    try (var consumer = new KafkaConsumer<>(settings, text, text)) {
      consumer.assign(ends.keySet());
      consumer.seekToBeginning(ends.keySet());
      while (ends.keySet().stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
        for (var record : consumer.poll(Duration.ofMillis(50))) {
          var headers = new HashMap<String, String>();
          for (var header : record.headers()) {
            headers.put(header.key(), new String(header.value(), StandardCharsets.UTF_8));
          }
          int hash = Utils.murmur2(record.key().getBytes(StandardCharsets.UTF_8));
          messages.add(
              Map.of(
                  "partition", record.partition(),
                  "javaPartition", Utils.toPositive(hash) % ends.size(),
                  "offset", record.offset(),
                  "key", record.key(),
                  "value", JSON.readTree(record.value() == null ? "null" : record.value()),
                  "headers", headers));
        }
      }
    }
    return messages;
  }

  private Map<TopicPartition, Long> ends(String topic) throws Exception {
    var described = admin.describeTopics(Set.of(topic)).allTopicNames().get().get(topic);
    var wanted = new HashMap<TopicPartition, OffsetSpec>();
    for (var partition : described.partitions()) {
      wanted.put(new TopicPartition(topic, partition.partition()), OffsetSpec.latest());
    }
    var ends = new HashMap<TopicPartition, Long>();
    admin.listOffsets(wanted).all().get().forEach((it, found) -> ends.put(it, found.offset()));
    return ends;
  }

  /** As kafka-consumer-groups works it out. Null while a partition has no committed offset. */
  private Long lag(String topic, String group) throws Exception {
    var committed = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
    long lag = 0;
    for (var end : ends(topic).entrySet()) {
      if (committed.get(end.getKey()) == null) {
        return null;
      }
      lag += end.getValue() - committed.get(end.getKey()).offset();
    }
    return lag;
  }

  private static Map<String, String> texts(JsonNode object) {
    var texts = new HashMap<String, String>();
    object.properties().forEach(entry -> texts.put(entry.getKey(), entry.getValue().asText()));
    return texts;
  }
}
